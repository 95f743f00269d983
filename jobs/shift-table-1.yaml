# The shift-equivariance paper's Table 1: nine ResNets classify S1SLC_CVDL.
extends: shift-variants
task: image
data: {name: s1slc-cvdl, patch_size: 96}
model: {name: resnet}
train:
  epochs: 100
  batch_size: 100
  lr: 1e-3
  weight_decay: 1e-5
  temperature: {schedule: constant, start: 1e-5}
ablate:
  arms:
    aps: &complex {train.batch_size: 512, train.lr: 1e-2}
    lpf: *complex
    lps-real: &real {train.batch_size: 1024, train.lr: 1e-2}
    aps-real: *real
    lpf-real: *real
published:
  source: Shift-Equivariant Complex-Valued Convolutional Neural Networks, Table 1
  arms: [base, lps-mlp, lps-norm, lps-msoftmax, lps-real, aps, aps-real, lpf, lpf-real]
  rows:
    oa: [81.63, 84.97, 76.38, 79.5, 82.92, 82.01, 81.16, 81.56, 79.66]
    f1: [73.5, 80.62, 68.25, 72.23, 74.49, 75.37, 73.08, 73.68, 70.8]
    circular_consistency: [100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0, 93.5, 95.44]
  differences:
    - the layers are inferred from the paper's parameter counts, and settings that it omits follow its code.
    - the amplitude range is fitted on training data, where the paper's code fixes it at 0.02 to 40.
  unsound:
    - why: The script that makes the paper's tables keeps the best five runs, and random splits mix neighbouring tiles.
