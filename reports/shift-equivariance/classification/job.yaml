# The paper's nine variants of a narrow ResNet classify Sentinel-1 patches, at the paper's temperature. Two more arms
# read the amplitudes alone.
name: shift-equivariance-classification
extends: shift-variants
task: image
data: {name: s1-patches, patch_size: 32}
split: {kind: folds, folds: 3}
model: {name: resnet, width: 4, depth: 3}
# The score is OA, so every patch counts alike. One arm has the paper's loss, which weighs the classes.
train:
  epochs: 16
  lr: 1e-2
  batch_size: 32
  schedule: cosine
  loss: ce
  class_weights: none
  temperature: {schedule: constant, start: 1e-5}
seeds: [10, 11, 12, 13, 14]
base_name: lps-polydec
ablate:
  arms:
    weighted-focal: {train.loss: focal, train.class_weights: balanced}
    aps-no-phase: {model: {name: 'no_phase.py:ResNet', width: 4, depth: 3, sampling: aps, domain: complex}}
    aps-real-no-phase: {model: {name: 'no_phase.py:ResNet', width: 4, depth: 3, sampling: aps, domain: real}}
fewer_seeds: {weighted-focal: 2}
