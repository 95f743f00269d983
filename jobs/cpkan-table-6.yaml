# CV-CPKAN's Table 6 and Figure 6: it and a CNN at five sampling rates, on San Francisco.
extends: cpkan-table-5
ablate:
  arms: {real-kan: null, complex-kan: null}
protocols:
  1%: {split.train: 0.01}
  5%: {split.train: 0.05}
  15%: {split.train: 0.15}
  20%: {split.train: 0.2}
published:
  source: CV-CPKAN (doi 10.3390/rs18020330), Table 6
  arms: ['base [1%]', 'base [5%]', base, 'base [15%]', 'base [20%]', 'cnn [1%]', 'cnn [5%]', cnn, 'cnn [15%]', 'cnn [20%]']
  rows:
    oa: [98.77, 99.63, 99.80, 99.84, 99.90, 95.48, 95.97, 96.29, 96.34, 96.36]
    aa: [96.58, 98.82, 99.24, 99.52, 99.78, 83.36, 87.29, 88.60, 88.84, 89.10]
    kappa: [95.72, 98.53, 99.05, 99.40, 99.72, 79.19, 84.11, 85.75, 85.92, 86.26]
  differences:
    - the CNN is our guess, with one convolution and its batch norm in place of each block.
  unsound:
    - why: Each κ is too low for its OA. With San Francisco's class sizes, an OA of 99.80 means a κ near 99.7, not 99.05.
