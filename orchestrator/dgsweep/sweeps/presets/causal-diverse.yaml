# Table 2 of the causal adjustment paper: airline, Amazon, IMDb and Yelp reviews.
data: diverse
split: {validation: 0.2, test: 0}
architectures: [{name: encoder, model: google-bert/bert-base-uncased}]
methods: [erm, dann, mixup, groupdro, irm, vrex, eqrm, causal]
seeds: 3
