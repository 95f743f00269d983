# The shift-equivariance paper's Table 5: the UNets' size and inference time.
extends: shift-table-2
# Costs need no long training.
scale: 0.002
seeds: [0]
published:
  source: Shift-Equivariant Complex-Valued Convolutional Neural Networks, Table 5
  arms: [base, lps-mlp, lps-norm, aps]
  rows:
    paper_parameters: [3296200, 3297660, 3296095, 2075588]
    inference_ms: [23.05, 29.20, 14.10, 11.75]
  differences:
    - inference is timed for one sample on this machine, and the paper's for a batch of unstated size on a GPU.
    - the models train for one epoch on a few tiles, so their scores mean nothing.
    - the UNets have six outputs, and the paper's a seventh for unlabelled pixels, which takes 17 parameters.
  unsound:
    - arms: [aps]
      why: The count is 979 below what the paper's other counts imply.
