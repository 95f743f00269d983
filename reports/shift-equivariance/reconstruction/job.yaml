# The paper's nine variants of a narrow autoencoder, and a real twin of equal size, reconstruct a simulated single-look scene.
name: shift-equivariance-reconstruction
extends: shift-variants
data:
  simulate: {height: 384, width: 384}
  patch_size: 32
split: {kind: blocks}
model: {width: 16, depth: 1}
train: {epochs: 20, lr: 1e-2, batch_size: 4, schedule: cosine}
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
base_name: lps-polydec
ablate:
  arms:
    lps-real-matched: {model.domain: real-matched}
