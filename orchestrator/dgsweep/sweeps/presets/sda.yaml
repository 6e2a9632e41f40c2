# The grid of Madasu and Rao's sequential domain adaptation paper, with last-only as a control.
data: amazon
architectures: [cnn, lstm, alstm, te]
methods: [single, last-only, combined, init, ewc, imm-mean, imm-mode, hat]
orderings: all
seeds: 5
vectors: glove-840b
