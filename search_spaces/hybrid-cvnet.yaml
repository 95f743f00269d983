# HybridCVNet's filters, transformer and optimiser.
model.filters: [4, 8, 16]
model.depth: {low: 1, high: 8}
model.head_width: [256, 1024, 2048]
train.lr: {low: 1e-5, high: 5e-4, log: true}   # above that its convolutions blow up
train.weight_decay: {low: 1e-3, high: 1, log: true}
