# Haar-CNN's width, dropout and optimiser.
model.width: [8, 16, 32]
model.dropout: {low: 0, high: 0.5}
train.batch_size: [32, 64, 256]
train.lr: {low: 1e-4, high: 5e-3, log: true}
train.weight_decay: {low: 1e-3, high: 1, log: true}
