# Table 4 of the causal adjustment paper: against a language model, by default a local one.
data: amazon-full
targets: [books, musical_instruments, tools_hardware]
# That suite is a 1.5 GB download, which is made only when asked for: --set data=amazon-full
# or, in `papers`, --set causal-llm.data=amazon-full.
otherwise: {data: amazon, targets: all}
split: {validation: 0.2, test: 0}
architectures: [{name: encoder, model: google-bert/bert-base-uncased}]
methods:
  - erm
  - causal
  - &llm {name: llm, label: llm 0-shot, instruction: "Is the sentiment of each review {labels}? Answer with one word."}
  - {<<: *llm, label: llm 3-shot, shots: 3}
seeds: 3
