# Segment San Francisco with a narrow UNet, in folds of blocks: search projection and temperature, then ablate the sampling.
name: san-francisco-segmentation
task: segmentation
data: {name: san-francisco, patch_size: 32}
model: {name: unet, width: 4, depth: 3}
train: {epochs: 9, lr: 1e-2}
seeds: [0, 1, 2, 3, 4]
search: {space: projection, trials: 20, finalists: 2}
ablate:
  one_at_a_time: {model.sampling: [aps, lpf], model.domain: [real-matched]}
