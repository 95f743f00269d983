# The shift-equivariance paper's Table 3: nine autoencoders reconstruct ALOS-2 San Francisco.
extends: shift-variants
data:
  name: alos2-san-francisco
  crop: {rows: [3000, 7500], columns: [1000, 3200]}
train:
  epochs: 50
  warmup_epochs: 5
  batch_size: 32
  lr: 5e-4
  clip_norm: 0.01
  temperature: {start: 1e-3, factor: 0.1, delay: 5, floor: 1e-5}
published:
  source: Shift-Equivariant Complex-Valued Convolutional Neural Networks, Table 3
  arms: [base, lps-mlp, lps-norm, lps-msoftmax, lps-real, aps, aps-real, lpf, lpf-real]
  rows:
    mse: [1.3e-4, 3.6e-4, 4.2e-4, 1.2e-2, 2.2e-2, 1.5e-4, 1.1e-2, 6.3e-2, 8.5e-2]
    h_alpha_oa: [96.66, 94.54, 94.33, 58.05, 53.38, 95.50, 60.53, 46.97, 34.15]
    h_alpha_f1: [95.56, 92.67, 92.37, 49.17, 42.20, 93.88, 51.13, 32.69, 19.01]
    cameron_oa: [94.03, 90.41, 89.62, 59.17, 46.03, 93.05, 58.40, 23.74, 16.26]
    cameron_f1: [91.40, 86.74, 86.04, 50.87, 34.40, 90.23, 45.56, 17.01, 11.33]
    circular_error: [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 72.21, 43.12]
  differences:
    - the layers are inferred from the paper's parameter counts, and settings that it omits follow its code.
    - the crop is that of the paper's code, 4500 × 2200 pixels, where its text says 4200 × 2000.
    - Cr. S. is a mean over tiles, and the paper's a norm over a whole batch.
  unsound:
    - why: The paper's code scores H-α and Cameron mostly on training tiles, swaps α of odd and even bounce, and ignores orientation in Cameron.
    - arms: [lps-mlp, lps-msoftmax, lps-real, aps, aps-real, lpf, lpf-real]
      why: Their logged runs have width 48, against 64 for PolyDec and Norm.
