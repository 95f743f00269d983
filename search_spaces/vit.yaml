# The ViT's tokens, size and optimiser.
model.token_size: [2, 4]
model.width: [32, 64, 96]
model.depth: {low: 2, high: 6}
train.lr: {low: 1e-4, high: 5e-3, log: true}
train.weight_decay: {low: 1e-3, high: 1, log: true}
