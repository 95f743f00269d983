# The shift-equivariance paper's Table 6: the autoencoders' size and inference time.
extends: shift-table-3
# Costs need no long training.
scale: 0.002
seeds: [0]
published:
  source: Shift-Equivariant Complex-Valued Convolutional Neural Networks, Table 6
  arms: [base, lps-mlp, lps-norm, aps]
  rows:
    paper_parameters: [2898042, 2898626, 2898000, 1750348]
    inference_ms: [75.29, 88.98, 46.50, 24.23]
  differences:
    - inference is timed for one sample on this machine, and the paper's for a batch of unstated size on a GPU.
    - the models train for one epoch on a few tiles, so their scores mean nothing.
