# Figure 4 of the causal adjustment paper: four sources, and ten categories never trained on.
data: amazon-unseen
split: {validation: 0.2, test: 0}
architectures: [{name: encoder, model: google-bert/bert-base-uncased}]
methods: [erm, causal]
seeds: 3
