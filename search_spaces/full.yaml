# The model, and with it grid size, kernel size, projection and temperature schedule.
model.name: [cv-cpkan, resnet, cv-cnn-se, cfat, mlp]
model.grid_size: {low: 3, high: 10, when: {model.name: cv-cpkan}}
model.kernel_size: {choices: [1, 3, 5], when: {model.name: [cv-cpkan, resnet]}}
model.projection: {choices: [norm, polydec, mlp, msoftmax, psoftmax], when: {model.name: resnet}}
train.temperature.schedule: {choices: [constant, step, exponential, linear, cosine], when: {model.name: resnet}}
train.lr: {low: 3e-4, high: 1e-2, log: true}
