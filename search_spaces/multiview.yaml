# The multiview ensemble's members, dropout and optimiser.
model.convolution: [[2], [1, 2]]
model.dropout: [0.1, 0.3]
train.lr: [0.003, 0.005, 0.01]
train.weight_decay: [0.1, 0.5]
