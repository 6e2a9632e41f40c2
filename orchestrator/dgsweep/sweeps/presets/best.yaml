# The best word-level recipe that docs/recipes.md found, beside the SDA paper's CNN.
data: amazon
architectures:
  - name: alstm
    label: tuned alstm
    frozen_vectors: true
    word_dropout: 0.3
    train: {epochs: 12, batch_size: 16, lr: 0.003, clip: 1, averaging: ema}
  - {name: cnn, train: {patience: 3}}
methods: [erm]
seeds: 3
ensembles: seeds
