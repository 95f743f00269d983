# CV-CPKAN's Table 2: it and its nine baselines on San Francisco.
extends: cpkan-table-1
data: {name: san-francisco}
published:
  source: CV-CPKAN (doi 10.3390/rs18020330), Table 2
  arms: [svm, haar-cnn, cv-cnn-se, sdf2net, vit, hybrid-cvnet, cv-msatvit, vmamba, cfat, base]
  rows:
    oa: [88.73, 94.65, 96.37, 97.13, 95.86, 98.11, 98.03, 95.90, 98.50, 99.80]
    aa: [59.77, 85.86, 85.58, 91.31, 97.01, 94.03, 94.41, 90.74, 95.72, 99.24]
    kappa: [81.75, 91.58, 94.28, 95.50, 95.94, 97.03, 96.90, 94.72, 97.57, 99.05]
    oa_std: [0.12, 2.00, 0.22, 0.20, 0.89, 0.34, 0.33, 0.41, 0.22, 0.01]
    aa_std: [0.86, 4.28, 1.78, 1.54, 0.56, 0.26, 0.29, 0.36, 0.42, 0.08]
    kappa_std: [0.21, 3.08, 0.35, 0.31, 0.35, 0.29, 0.31, 0.30, 0.33, 0.09]
    class_1: [0.04, 78.97, 57.81, 79.98, 96.47, 81.23, 86.07, 80.30, 90.40, 97.75]
    class_2: [40.61, 94.62, 94.82, 94.49, 99.52, 98.02, 95.14, 91.39, 98.02, 99.80]
    class_3: [98.37, 99.26, 99.11, 98.70, 93.47, 99.54, 99.01, 97.59, 99.50, 99.86]
    class_4: [95.65, 96.21, 98.47, 98.94, 94.38, 98.24, 98.78, 97.21, 98.99, 99.93]
    class_5: [64.21, 60.25, 77.71, 87.42, 96.02, 93.09, 93.05, 87.21, 91.69, 99.31]
  differences:
    - this copy of the scene is speckle-filtered, and the paper does not describe its own.
    - svm, vit and vmamba are our guesses, since their details are not published.
  unsound:
    - arms: [svm, haar-cnn, cv-cnn-se, sdf2net]
      why: They probably come from the SDF2Net paper, which trained on 1% of the labels, not 10%.
    - arms: [cfat]
      why: They are those of its public code, which picks among 20 restarts by test accuracy.
    - arms: [vit]
      why: Its κ is above its OA, which cannot be.
    - arms: [base]
      why: With San Francisco's class sizes, an OA of 99.80 means a κ near 99.7, not 99.05.
