# One conditional search over model, grid, kernel, projection and temperature, with every trial under DDP.
data: {name: flevoland, patch_size: 16}
split: {kind: blocks, train: 0.01}
train: {epochs: 30, batch_size: 32}
resources: {workers: 2}
seeds: [0, 1, 2, 3, 4]
search: {space: full, trials: 100}
