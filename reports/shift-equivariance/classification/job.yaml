# The paper's nine variants of a narrow ResNet classify Sentinel-1 patches, at the paper's temperature. Two more arms
# read the amplitudes alone.
name: shift-equivariance-classification
extends: shift-variants
task: image
data: {name: s1-patches, patch_size: 32}
split: {kind: blocks}
model: {name: resnet, width: 4, depth: 3}
train: {epochs: 16, lr: 1e-2, batch_size: 32, schedule: cosine, temperature: {schedule: constant, start: 1e-5}}
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
base_name: lps-polydec
ablate:
  arms:
    aps-no-phase: {model: {name: 'no_phase.py:ResNet', width: 4, depth: 3, sampling: aps, domain: complex}}
    aps-real-no-phase: {model: {name: 'no_phase.py:ResNet', width: 4, depth: 3, sampling: aps, domain: real}}
