# Reconstruct a simulated S2 scene with a narrow autoencoder, in folds of blocks, and ablate the sampling. Needs no data.
name: simulated-reconstruction
task: reconstruction
data:
  simulate: {height: 384, width: 384, basis: S2}
  patch_size: 32
model: {name: autoencoder, width: 16, depth: 1}
train: {epochs: 20, batch_size: 4, lr: 1e-2}
seeds: [0, 1, 2, 3, 4]
ablate:
  one_at_a_time: {model.sampling: [aps, lpf], model.domain: [real-matched]}
