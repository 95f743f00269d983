# CV-CPKAN's components, losses, sizes and inputs, on Flevoland's fixed block split.
name: cpkan-ablation
data: {name: flevoland}
split: {kind: mask, path: ../../jobs/splits/flevoland-blocks.png, train: 0.01, val: 0, test: 0.025}
model: {name: cv-cpkan}
train: {epochs: 6}
seeds: [0, 1, 2]
base_name: cv-cpkan
ablate:
  arms:
    real-cnn: {model.layer: conv, model.domain: real, model.block: plain}
    real-kan: {model.domain: real, model.block: plain}
    complex-kan: {model.block: plain}
  one_at_a_time:
    train.loss: [ce, mse]
    model.grid_size: [3, 7]
    model.kernel_size: [1, 5]
    data.normalize: [zscore]
