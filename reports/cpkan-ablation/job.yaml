# CV-CPKAN's components, losses, grids and kernels on Flevoland, under the paper's random split and on new fields.
name: cpkan-ablation
data: {name: flevoland}
split: {kind: random, train: 0.005, val: 0.005, test: 0.05}
model: {name: cv-cpkan}
train: {epochs: 25, keep: last}
seeds: [0, 1, 2, 3, 4, 5]
base_name: cv-cpkan
# Every arm trains at each of three rates, and keeps the one that validates best.
search:
  space: {train.lr: [0.003, 0.01, 0.03]}
  trials: 3
  prune: false
  finalists: 1
  each_arm: true
ablate:
  arms:
    real-cnn: {model.layer: conv, model.domain: real, model.block: plain}
    real-kan: {model.domain: real, model.block: plain}
    complex-kan: {model.block: plain}
    ce: {train.loss: ce}
    mse: {train.loss: mse}
    grid-3: {model.grid_size: 3}
    grid-7: {model.grid_size: 7}
    kernel-1: {model.kernel_size: 1}
    kernel-5: {model.kernel_size: 5}
protocols:
  folds:
    split: {kind: folds, folds: 3, val: null, val_fields: 0}
# On folds, the seeds go to the components. The other arms cost four times as much.
fewer_seeds: {'ce [folds]': 1, 'mse [folds]': 1, 'grid-3 [folds]': 1, 'grid-7 [folds]': 1, 'kernel-1 [folds]': 1, 'kernel-5 [folds]': 1}
