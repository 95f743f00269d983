# CV-CPKAN's Table 4: the size and cost of it and its nine baselines.
extends: cpkan-table-1
# Costs need no long training.
scale: 0.004
seeds: [0]
published:
  source: CV-CPKAN (doi 10.3390/rs18020330), Table 4
  arms: [svm, haar-cnn, cv-cnn-se, sdf2net, vit, hybrid-cvnet, cv-msatvit, vmamba, cfat, base]
  rows:
    parameters: [null, 0.126e6, 0.132e6, 0.094e6, 0.258e6, 0.310e6, 0.308e6, 0.252e6, 0.228e6, 0.134e6]
    flops: [0.136e9, 0.189e9, 0.198e9, 0.142e9, 0.515e9, 0.465e9, 0.461e9, 0.378e9, 0.232e9, 0.080e9]
    macs: [0.064e9, 0.092e9, 0.096e9, 0.068e9, 0.248e9, 0.223e9, 0.221e9, 0.182e9, 0.114e9, 0.040e9]
  differences:
    - the models train for one epoch on a few pixels, so their scores mean nothing, and svm has few support vectors.
  unsound:
    - arms: [haar-cnn, cv-cnn-se, sdf2net, hybrid-cvnet, cv-msatvit]
      why: Their authors' own code has about 10 to 130 times as many parameters.
