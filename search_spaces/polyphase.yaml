# Sampling, projection, temperature, shape and rate of the ResNet, UNet or autoencoder.
model.sampling: [lps, aps, lpf]
model.projection: {choices: [norm, polydec, mlp, msoftmax, psoftmax], when: {model.sampling: lps}}
model.poly_order: {low: 1, high: 5, when: {model.sampling: lps, model.projection: polydec}}
model.mlp_sizes: {choices: [[8], [8, 16], [8, 16, 8]], when: {model.sampling: lps, model.projection: mlp}}
model.gumbel: {choices: [soft, straight-through], when: {model.sampling: lps}}
train.temperature.schedule: {choices: [constant, step, exponential, linear, cosine], when: {model.sampling: lps}}
train.temperature.start: {low: 1e-2, high: 10, log: true, when: {model.sampling: lps}}
model.kernel_size: [3, 5]
model.width: [8, 16, 32]
model.depth: {low: 2, high: 4}
train.lr: {low: 3e-4, high: 1e-2, log: true}
