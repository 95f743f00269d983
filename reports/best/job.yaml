# One recipe, searched on the validation region of Flevoland's block split, then tested on two scenes and two splits.
name: best
data: {name: flevoland, patch_size: 31}
split: {kind: mask, path: ../../jobs/splits/flevoland-blocks.png, train: 0.01, val: 0.015}
model: {name: multiview, convolution: [2], dropout: 0.1}
train: {epochs: 40, lr: 0.005, weight_decay: 0.1}
seeds: [0, 1, 2]
search: {space: multiview, trials: 8, finalists: 1, grace_epochs: 13}
protocols:
  # A random split sets no limit to the footprint, and a patch of 49 pixels brings in the layout members.
  random: {data.patch_size: 49, split: {kind: random, path: null, val: 0.05}}
  second scene:
    data.name: san-francisco
    split: {path: ../../jobs/splits/san-francisco-blocks.png, val: 0}
  second scene, random:
    data: {name: san-francisco, patch_size: 49}
    split: {kind: random, path: null, val: 0, test: 0.25}
base_name:
  main: flevoland-blocks
  random: flevoland-random
  second scene: san-francisco-blocks
  second scene, random: san-francisco-random
