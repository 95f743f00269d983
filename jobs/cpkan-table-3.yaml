# CV-CPKAN's Table 3: it and its nine baselines on Oberpfaffenhofen.
extends: cpkan-table-1
data: {name: oberpfaffenhofen}
ablate:
  arms:
    cv-msatvit: {train.lr: 1e-4}
published:
  source: CV-CPKAN (doi 10.3390/rs18020330), Table 3
  arms: [svm, haar-cnn, cv-cnn-se, sdf2net, vit, hybrid-cvnet, cv-msatvit, vmamba, cfat, base]
  rows:
    oa: [80.46, 94.21, 94.86, 95.30, 96.27, 96.81, 96.85, 96.12, 97.02, 99.74]
    aa: [70.84, 93.97, 94.49, 94.84, 95.72, 96.62, 96.88, 95.69, 96.83, 99.77]
    kappa: [64.20, 90.26, 91.25, 91.99, 93.38, 94.62, 94.60, 94.16, 94.90, 99.66]
    oa_std: [1.29, 0.49, 0.24, 0.08, 0.42, 0.37, 0.29, 0.39, 0.21, 0.17]
    aa_std: [2.10, 1.47, 0.31, 0.08, 0.41, 0.34, 0.28, 0.38, 0.17, 0.09]
    kappa_std: [2.71, 1.61, 0.30, 0.13, 0.67, 0.41, 0.21, 0.40, 0.69, 0.13]
    class_1: [56.33, 93.09, 90.49, 91.01, 92.25, 94.62, 95.74, 93.87, 95.77, 99.76]
    class_2: [57.21, 90.73, 96.44, 96.80, 97.13, 97.70, 97.94, 96.09, 97.24, 99.96]
    class_3: [95.98, 94.10, 96.14, 96.71, 97.77, 97.54, 96.96, 97.12, 97.47, 99.89]
  differences:
    - all models read T3, where the code of sdf2net and cv-msatvit reads the 21 elements of T6.
    - svm, vit and vmamba are our guesses, since their details are not published.
  unsound:
    - arms: [svm, haar-cnn, cv-cnn-se, sdf2net]
      why: They probably come from the SDF2Net paper, which trained on 1% of the labels, not 10%.
    - arms: [cfat]
      why: They are those of its public code, which picks among 20 restarts by test accuracy.
    - arms: [base]
      why: Its OA is below the accuracy of each of its classes, which cannot be.
