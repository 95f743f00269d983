# CV-CPKAN with its defaults on a random 1% of Flevoland, the usual few-label protocol.
data: {name: flevoland}
split: {kind: random, train: 0.01}
train: {epochs: 30}
seeds: [0, 1, 2]
