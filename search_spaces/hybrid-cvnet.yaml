# HybridCVNet's filters, transformer and optimiser.
model.filters: [4, 8, 16]
model.depth: {low: 1, high: 8}
model.head_width: [256, 1024, 2048]
train.lr: {low: 1e-4, high: 5e-3, log: true}
train.weight_decay: {low: 1e-3, high: 1, log: true}
