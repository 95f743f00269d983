# CV-CPKAN's Table 7: its three losses, on Flevoland.
extends: cpkan-paper
ablate:
  one_at_a_time: {train.loss: [mse, ce]}
published:
  source: CV-CPKAN (doi 10.3390/rs18020330), Table 7
  arms: [train.loss=mse, train.loss=ce, base]
  rows:
    oa: [99.84, 99.85, 99.86]
    aa: [99.03, 99.56, 99.72]
    kappa: [98.95, 99.43, 99.70]
    oa_std: [0.03, 0.03, 0.02]
    aa_std: [0.40, 0.15, 0.14]
    kappa_std: [0.43, 0.14, 0.15]
  differences:
    - the scene is unfiltered, and the paper's may have been speckle-filtered.
  unsound:
    - why: Each κ is too low for its OA. With Flevoland's class sizes, an OA of 99.84 means a κ near 99.83, not 98.95.
