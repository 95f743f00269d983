# The projection and temperature schedule of learned polyphase sampling, at a fixed size.
model.projection: [norm, polydec, mlp, msoftmax, psoftmax]
model.poly_order: {low: 1, high: 5, when: {model.projection: polydec}}
model.mlp_sizes: {choices: [[8], [8, 16], [8, 16, 8]], when: {model.projection: mlp}}
train.temperature.schedule: [constant, step, exponential, linear, cosine]
train.temperature.start: {low: 1e-2, high: 10, log: true}
