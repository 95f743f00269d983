# A small search and ablation of CV-CPKAN on four folds of a simulated scene. Needs no data.
name: quickstart
data:
  simulate: {height: 256, width: 256, field_size: 16}
  patch_size: 8
split: {kind: folds, folds: 4, train: 0.015, val: 0.01, test: 0.25}
model: {name: cv-cpkan}
train: {epochs: 6, batch_size: 32}
seeds: [0, 1, 2]
search:
  trials: 6
  finalists: 2
  space:
    model.grid_size: {low: 3, high: 8}
    model.kernel_size: [1, 3]
    train.lr: {low: 1e-3, high: 2e-2, log: true}
ablate:
  arms:
    real-cnn: {model.layer: conv, model.domain: real, model.block: plain}
    real-kan: {model.domain: real, model.block: plain}
    complex-kan: {model.block: plain}
