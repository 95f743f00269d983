# CV-CPKAN's grid, kernels and optimiser.
model.grid_size: {low: 3, high: 10}
model.grid_range: {low: 1, high: 3}
model.kernel_size: [1, 3, 5]
train.lr: {low: 5e-4, high: 2e-2, log: true}
train.weight_decay: {low: 1e-3, high: 1, log: true}
