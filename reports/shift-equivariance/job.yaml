# A narrow UNet segments San Francisco: a search over projection and temperature, then the paper's nine variants.
name: shift-equivariance
extends: shift-variants
task: segmentation
data: {name: san-francisco, patch_size: 32, normalize: log}
split: {kind: blocks}
model: {name: unet, width: 4, depth: 3}
train: {epochs: 12, lr: 1e-2, schedule: cosine}
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
search: {space: projection, trials: 20, finalists: 1}
base_name: searched
ablate:
  arms:
    lps-polydec: {model.projection: polydec}
