# CV-CPKAN under its paper's protocol, on Flevoland. The paper's tables extend it.
data: {name: flevoland}
split: {kind: random, train: 0.1, val: 0}
model: {name: cv-cpkan}
seeds: [0, 1, 2, 3, 4]
# As defaults of this model, they leave each baseline its own. The paper gives no batch size or decay.
defaults:
  cv-cpkan:
    data: {normalize: zscore}
    train: {epochs: 50, lr: 1e-3, batch_size: 100, weight_decay: 0.01, flips: false}
