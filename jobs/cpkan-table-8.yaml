# CV-CPKAN's Table 8: patch size, kernel size, grid size and depth, on San Francisco.
extends: cpkan-paper
data: {name: san-francisco}
ablate:
  one_at_a_time:
    data.patch_size: [14, 18]
    model.kernel_size: [1, 5]
    model.grid_size: [3, 7]
    model.blocks: [1, 3]
published:
  source: CV-CPKAN (doi 10.3390/rs18020330), Table 8
  arms: [base, data.patch_size=14, data.patch_size=18, model.kernel_size=1, model.kernel_size=5,
         model.grid_size=3, model.grid_size=7, model.blocks=1, model.blocks=3]
  rows:
    oa: [99.80, 99.75, 99.79, 99.70, 99.76, 99.73, 99.79, 99.65, 99.77]
    aa: [99.24, 99.08, 99.13, 99.20, 99.16, 99.09, 99.37, 98.28, 99.25]
    kappa: [99.05, 98.99, 98.92, 99.00, 99.02, 98.96, 99.21, 97.85, 99.06]
  unsound:
    - why: Each κ is too low for its OA. With San Francisco's class sizes, an OA of 99.80 means a κ near 99.7, not 99.05.
