# A small sweep on synthetic reviews. It needs no network.
data: demo
architectures: [{name: cnn, filters: 20}]
methods: [single, combined, init, ewc, imm-mean, hat]
orderings: {sample: 2}
seeds: 3
vectors: random-30
train: {epochs: 8, batch_size: 32, lr: 0.01, patience: 3}
