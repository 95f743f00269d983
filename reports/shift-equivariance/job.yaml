# A narrow UNet segments San Francisco: a search over projection and temperature, then the paper's nine variants.
name: shift-equivariance
extends: shift-variants
task: segmentation
data: {name: san-francisco, patch_size: 32, normalize: log}
split: {kind: blocks}
model: {name: unet, width: 4, depth: 3}
# The score is OA, so every pixel counts alike. One arm has the paper's loss, which weighs the classes.
train: {epochs: 12, lr: 1e-2, schedule: cosine, loss: ce, class_weights: none, keep: last}
seeds: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27]
search: {space: projection, trials: 20, finalists: 1}
base_name: searched
ablate:
  arms:
    lps-polydec: {model.projection: polydec}
    weighted-focal: {train.loss: focal, train.class_weights: balanced}
