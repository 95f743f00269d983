# CV-CPKAN's Table 1: it and its nine baselines on Flevoland.
extends: cpkan-paper
ablate:
  arms:
    svm: {model.name: svm}
    haar-cnn: {model.name: haar-cnn}
    cv-cnn-se: {model.name: cv-cnn-se}
    sdf2net: {model.name: sdf2net}
    vit: {model.name: vit}
    hybrid-cvnet: {model.name: hybrid-cvnet}
    cv-msatvit: {model.name: cv-msatvit}
    vmamba: {model.name: vmamba}
    cfat: {model.name: cfat}
published:
  source: CV-CPKAN (doi 10.3390/rs18020330), Table 1
  arms: [svm, haar-cnn, cv-cnn-se, sdf2net, vit, hybrid-cvnet, cv-msatvit, vmamba, cfat, base]
  rows:
    oa: [63.22, 91.73, 94.78, 96.01, 98.89, 98.13, 98.51, 98.69, 99.28, 99.86]
    aa: [50.18, 90.56, 93.17, 95.17, 99.07, 98.07, 98.42, 98.50, 99.25, 99.72]
    kappa: [59.18, 90.96, 93.92, 95.64, 98.79, 97.95, 98.37, 98.59, 99.24, 99.70]
    oa_std: [8.66, 4.15, 1.42, 0.40, 0.31, 0.27, 0.21, 0.23, 0.18, 0.02]
    aa_std: [0.99, 5.30, 2.12, 0.62, 0.29, 0.35, 0.19, 0.26, 0.21, 0.14]
    kappa_std: [1.67, 5.43, 1.61, 0.44, 0.34, 0.24, 0.27, 0.21, 0.23, 0.15]
    class_1: [81.91, 99.09, 99.32, 99.81, 100, 99.94, 99.92, 99.79, 99.92, 100]
    class_2: [71.71, 85.39, 98.80, 99.23, 98.90, 99.29, 99.40, 99.11, 99.46, 100]
    class_3: [82.04, 98.29, 96.32, 97.46, 97.84, 99.32, 99.21, 99.57, 99.55, 99.94]
    class_4: [0.24, 83.90, 86.19, 85.10, 99.88, 96.55, 95.53, 97.14, 98.76, 99.64]
    class_5: [68.99, 88.25, 93.87, 94.05, 99.32, 96.78, 99.15, 98.29, 99.37, 99.99]
    class_6: [68.10, 74.78, 77.65, 91.59, 98.76, 97.49, 96.88, 97.80, 97.99, 99.61]
    class_7: [79.40, 95.93, 95.39, 91.30, 98.95, 96.54, 97.24, 96.46, 97.96, 99.55]
    class_8: [68.33, 99.19, 97.65, 95.80, 97.52, 98.12, 98.78, 98.89, 99.42, 99.93]
    class_9: [73.01, 91.45, 95.90, 99.00, 99.95, 97.75, 98.34, 99.08, 99.46, 99.86]
    class_10: [0.00, 95.06, 94.08, 94.49, 98.01, 99.56, 98.33, 99.36, 99.93, 99.96]
    class_11: [73.97, 96.41, 98.78, 98.16, 99.66, 98.24, 97.25, 99.11, 99.79, 99.92]
    class_12: [0.05, 72.03, 81.86, 97.34, 100, 94.33, 98.85, 98.76, 99.36, 100]
    class_13: [83.86, 97.53, 98.62, 98.86, 98.66, 99.46, 99.77, 99.49, 99.90, 100]
    class_14: [0.00, 96.51, 96.76, 98.51, 99.17, 99.20, 98.06, 99.22, 99.40, 100]
    class_15: [1.04, 84.60, 86.33, 86.85, 99.40, 98.44, 99.57, 95.41, 98.45, 98.46]
  differences:
    - the scene is unfiltered, and the paper's may have been speckle-filtered.
    - svm, vit and vmamba are our guesses, since their details are not published.
  unsound:
    - arms: [svm, haar-cnn, cv-cnn-se, sdf2net]
      why: SDF2Net's OA is its own paper's at 1% of the labels, not 10%, and the others probably come from there too.
    - arms: [cfat]
      why: They are those of its public code, which picks among 20 restarts by test accuracy.
