# CV-CPKAN and its nine baselines under one protocol on Flevoland: the same pixels, inputs, batches and schedule.
name: leaderboard
data: {name: flevoland, normalize: log}
split: {kind: mask, path: ../../jobs/splits/flevoland-blocks.png, train: 0.01, val: 0, test: 0.025}
model: {name: cv-cpkan}
# Each model keeps its own patch size and loss. None is tuned here.
train: {epochs: 6, batch_size: 32, lr: 1e-3, weight_decay: 0.01, schedule: cosine, flips: true, patience: null}
seeds: [0, 1, 2]
base_name: cv-cpkan
ablate:
  arms:
    svm: {model.name: svm, data.filter: null}
    haar-cnn: {model.name: haar-cnn}
    cv-cnn-se: {model.name: cv-cnn-se}
    sdf2net: {model.name: sdf2net}
    vit: {model.name: vit}
    hybrid-cvnet: {model.name: hybrid-cvnet, train.lr: 1e-4, train.max_minutes: 2}   # it blows up at 1e-3
    cv-msatvit: {model.name: cv-msatvit}
    vmamba: {model.name: vmamba}
    cfat: {model.name: cfat}
    mlp: {model.name: mlp}
protocols:
  random: {split.kind: random, split.path: null}
