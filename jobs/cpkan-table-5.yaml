# CV-CPKAN's Table 5: its components, on San Francisco.
extends: cpkan-paper
data: {name: san-francisco}
ablate:
  arms:
    cnn: {model.layer: conv, model.domain: real, model.block: plain}
    real-kan: {model.domain: real, model.block: plain}
    complex-kan: {model.block: plain}
published:
  source: CV-CPKAN (doi 10.3390/rs18020330), Table 5
  arms: [cnn, real-kan, complex-kan, base]
  rows:
    oa: [96.32, 99.22, 99.38, 99.80]
    aa: [88.73, 97.09, 97.54, 99.24]
    kappa: [85.91, 96.36, 96.93, 99.05]
    oa_std: [0.06, 0.02, 0.02, 0.01]
    aa_std: [0.18, 0.07, 0.04, 0.08]
    kappa_std: [0.23, 0.09, 0.05, 0.09]
  differences:
    - the three simpler networks are our guesses, with one convolution and its batch norm in place of each block.
  unsound:
    - why: Each κ is too low for its OA. With San Francisco's class sizes, an OA of 99.80 means a κ near 99.7, not 99.05.
