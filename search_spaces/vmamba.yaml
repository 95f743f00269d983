# VMamba's size, state and optimiser.
model.width: [24, 44, 64]
model.depth: {low: 1, high: 3}
model.state_size: [1, 2, 4]
train.lr: {low: 1e-4, high: 5e-3, log: true}
train.weight_decay: {low: 1e-3, high: 1, log: true}
