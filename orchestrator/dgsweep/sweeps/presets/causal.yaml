# Tables 1 and 3 of Wang et al.'s causal adjustment paper, with CORAL, MMD and Fish added.
data: amazon
split: {validation: 0.2, test: 0}
architectures: [{name: encoder, model: google-bert/bert-base-uncased}]
methods:
  - erm
  - dann
  - mixup
  - groupdro
  - irm
  - vrex
  - eqrm
  - moe
  - moe-a
  - coral
  - mmd
  - fish
  - causal
  - {name: causal, without: invariant, label: causal w/o invariant}
  - {name: causal, without: specific, label: causal w/o specific}
  - {name: causal, without: both, label: causal w/o both}
seeds: 3
