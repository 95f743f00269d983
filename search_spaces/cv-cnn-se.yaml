# CV-CNN-SE's filters, head and optimiser.
model.filters: [8, 16, 24]
model.head_width: [64, 128, 256]
model.dropout: {low: 0, high: 0.5}
train.lr: {low: 1e-4, high: 5e-3, log: true}
train.weight_decay: {low: 1e-3, high: 1, log: true}
