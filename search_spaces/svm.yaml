# The SVM's penalty and kernel, and what is done to the pixels that it reads.
model.c: {low: 0.1, high: 1000, log: true}
model.gamma: {low: 0.03, high: 30, log: true}
data.normalize: [zscore, log]
data.filter.window: [1, 3, 7, 15]
