# The recipe that `polsweep init` writes, with and without self-training, on three scenes and three kinds of split.
name: best
data: {name: flevoland, patch_size: 31}
split: {kind: folds, train: 0.01}
model: {name: multiview, pooling: [2], convolution: [2]}
train: {epochs: 20, self_training: {rounds: 5, epochs: 2}}
seeds: [0, 1, 2]
ablate:
  arms:
    labels only: {train.self_training: null}
protocols:
  blocks:
    split: {kind: mask, path: ../../jobs/splits/flevoland-blocks.png, val: 0}
  second scene, blocks:
    data.name: san-francisco
    split: {kind: mask, path: ../../jobs/splits/san-francisco-blocks.png, val: 0}
  # Here and for the stack, the share and the patch are those that init chooses.
  second scene:
    data.name: san-francisco
    split: {train: 0.0025, test: 0.25}
  stack:
    data: {name: smapvex16, patch_size: 15}
    split.train: 0.088
  # A random split sets no limit to the footprint, and a patch of 49 pixels brings in the layout members.
  random:
    data.patch_size: 49
    split: {kind: random, val: 0}
  second scene, random:
    data: {name: san-francisco, patch_size: 49}
    split: {kind: random, val: 0, test: 0.25}
  0.1%: {split.train: 0.001}
  0.3%: {split.train: 0.003}
base_name:
  main: flevoland-folds
  blocks: flevoland-blocks
  second scene, blocks: san-francisco-blocks
  second scene: san-francisco-folds
  stack: smapvex16-folds
  random: flevoland-random
  second scene, random: san-francisco-random
  0.1%: flevoland-folds
  0.3%: flevoland-folds
