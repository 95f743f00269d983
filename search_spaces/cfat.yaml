# CFAT's size, dropout and optimiser.
model.width: [32, 64, 96]
model.depth: {low: 1, high: 6}
model.dropout: {low: 0, high: 0.3}
train.lr: {low: 1e-4, high: 5e-3, log: true}
train.weight_decay: {low: 1e-3, high: 1, log: true}
