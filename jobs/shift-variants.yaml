# The shift-equivariance paper's nine variants, reconstructing a simulated scene. The paper's tables extend it.
task: reconstruction
data:
  simulate: {height: 768, width: 768, basis: S2}
  normalize: log-amplitude
split: {kind: random}
model: {name: autoencoder}   # the base is complex LPS with PolyDec
train: {schedule: constant}
seeds: [0, 1, 2, 3, 4]
ablate:
  arms:
    lps-mlp: {model.projection: mlp}
    lps-norm: {model.projection: norm}
    lps-msoftmax: {model.projection: msoftmax}
    lps-real: {model.domain: real}
    aps: {model.sampling: aps}
    aps-real: {model.sampling: aps, model.domain: real}
    lpf: {model.sampling: lpf}
    lpf-real: {model.sampling: lpf, model.domain: real}
