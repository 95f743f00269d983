# The multi-scale MLP's windows, size and optimiser.
model.windows: [[3, 7, 15], [1, 5, 15], [3, 5, 9, 15], [7]]
model.width: [32, 64, 128, 256]
model.depth: {low: 1, high: 3}
train.lr: {low: 5e-4, high: 2e-2, log: true}
train.weight_decay: {low: 1e-3, high: 1, log: true}
