# CV-CPKAN, its nine baselines and our two models on new fields of Flevoland: the same pixels, inputs, schedule and search.
name: leaderboard
data: {name: flevoland, normalize: log}
split: {kind: folds, folds: 3, train: 0.003, val: 0.002, test: 0.04}
model: {name: cv-cpkan}
train: {epochs: 15, batch_size: 32, schedule: cosine, flips: true, patience: null, keep: last}
seeds: [0, 1, 2, 3, 4]
base_name: cv-cpkan
search:
  space:
    train.lr: {low: 5e-4, high: 2e-2, log: true}
    train.weight_decay: {low: 1e-3, high: 1, log: true}
  trials: 4
  seed: 1843   # Its four draws spread over each model's range of rates.
  grace_epochs: 2
  finalists: 1
  each_arm: true
# Each arm states its published size, which leaves its search the rate and the decay, or for svm C and gamma.
ablate:
  arms:
    multiview: {model: {name: multiview, pooling: [2], convolution: [2], dropout: 0.3}, train.flips: false}
    mlp: {model: {name: mlp, windows: [3, 7, 15], width: 64, depth: 1}}
    svm: {model.name: svm, data: {normalize: log, filter: {kind: boxcar, window: 7}}}
    cv-cnn-se: {model: {name: cv-cnn-se, filters: 16, head_width: 128, dropout: 0.25}}
    cfat: {model: {name: cfat, width: 64, depth: 5, dropout: 0.1}}
    vit: {model: {name: vit, token_size: 2, width: 64, depth: 5}}
    cv-msatvit: {model: {name: cv-msatvit, filters: 8, depth: 4, head_width: 1024}}
    vmamba: {model: {name: vmamba, width: 44, depth: 2, state_size: 1}}
    sdf2net: {model: {name: sdf2net, filters: 16, head_width: 128, dropout: 0.25}}
    haar-cnn: {model: {name: haar-cnn, width: 32, dropout: 0.4}, train.batch_size: 32}
    hybrid-cvnet: {model: {name: hybrid-cvnet, filters: 16, depth: 4, head_width: 2048}}
fewer_seeds: {haar-cnn: 3, hybrid-cvnet: 3}   # the two slowest
