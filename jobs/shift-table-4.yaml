# The shift-equivariance paper's Table 4: the ResNets' size and inference time.
extends: shift-table-1
# Costs need no long training.
scale: 0.002
seeds: [0]
published:
  source: Shift-Equivariant Complex-Valued Convolutional Neural Networks, Table 4
  arms: [base, lps-mlp, lps-norm, aps]
  rows:
    paper_parameters: [2446100, 2447560, 2445995, 1226467]
    inference_ms: [38.56, 48.82, 18.70, 7.56]
  differences:
    - inference is timed for one sample on this machine, and the paper's for a batch of unstated size on a GPU.
    - the models train for one epoch on a few tiles, so their scores mean nothing.
