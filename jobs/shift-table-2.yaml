# The shift-equivariance paper's Table 2: nine UNets segment PolSF.
extends: shift-variants
task: segmentation
data: {name: polsf, amplitude_range: [0.02, 40]}
model: {name: unet}
train:
  epochs: 500
  batch_size: 128
  lr: 1e-3
  weight_decay: 5e-4
  temperature: {schedule: constant, start: 1e-5}
published:
  source: Shift-Equivariant Complex-Valued Convolutional Neural Networks, Table 2
  arms: [base, lps-mlp, lps-norm, lps-msoftmax, lps-real, aps, aps-real, lpf, lpf-real]
  rows:
    oa: [97.21, 95.24, 96.04, 94.59, 97.21, 93.78, 96.73, 93.12, 97.13]
    f1: [92.7, 89.32, 89.47, 87.05, 91.86, 83.85, 90.15, 84.58, 91.62]
    circular_consistency: [100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 97.04, 97.01]
  differences:
    - the layers are inferred from the paper's parameter counts, and settings that it omits follow its code.
    - all variants train in batches of 128, where the paper's code gives PolyDec and MLP 80.
    - there are four input channels, as the paper's parameter counts imply, though its text says three.
  unsound:
    - why: The script that makes the paper's tables keeps the best five runs, and random splits mix neighbouring tiles.
