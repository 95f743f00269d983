# The paper's nine variants of a narrow ResNet classify Sentinel-1 patches.
name: shift-equivariance-classification
extends: shift-variants
task: image
data: {name: s1-patches, patch_size: 32}
split: {kind: blocks}
model: {name: resnet, width: 4, depth: 3}
train: {epochs: 4, lr: 1e-2, batch_size: 32, schedule: cosine}
seeds: [0, 1, 2]
base_name: lps-polydec
