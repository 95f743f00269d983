# CV-CPKAN under its paper's protocol in full: a random 10% of Flevoland, 50 epochs, every other pixel tested.
name: cpkan-reproduction
extends: cpkan-paper
seeds: [0]
base_name: cv-cpkan
published:
  source: CV-CPKAN (doi 10.3390/rs18020330), Table 1
  arms: [cv-cpkan]
  rows: {oa: [99.86], aa: [99.72], kappa: [99.70], oa_std: [0.02], aa_std: [0.14], kappa_std: [0.15]}
  differences:
    - the scene is unfiltered, and the paper's may have been speckle-filtered.
