# Search CV-CPKAN's grid, kernels and rate on a block split of Flevoland, then ablate its components.
name: flevoland
data: {name: flevoland}
split: {kind: blocks, train: 0.01}
train: {epochs: 30}
seeds: [0, 1, 2, 3, 4]
search:
  trials: 20
  space:
    model.grid_size: {low: 3, high: 10}
    model.kernel_size: [1, 3, 5]
    train.lr: {low: 5e-4, high: 2e-2, log: true}
ablate:
  arms:
    real-cnn: {model.layer: conv, model.domain: real, model.block: plain}
    real-kan: {model.domain: real, model.block: plain}
    complex-kan: {model.block: plain}
    zscore: {data.normalize: zscore}
protocols:
  random: {split.kind: random}
