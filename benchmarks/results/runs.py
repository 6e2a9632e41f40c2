"""Each published run, as the arguments of `dgsweep run`. FILE stands for the word vectors."""

SMALL_BERT = [
    "architectures.encoder.model=google/bert_uncased_L-2_H-128_A-2",
    "train={lr: 1e-4, epochs: 3}",
]
VECTORS = "vectors=FILE"
_SHORT, _LONG = (f"averaging: ema, batch_size: 16, epochs: {epochs}" for epochs in (6, 12))
_FROZEN = "frozen_vectors: true, word_dropout"
_WORD_RECIPES = [
    f"{{name: {settings}, train: {{{train}}}}}"
    for settings, train in (
        ("cnn, frozen_vectors: [false, true]", _SHORT),
        ("alstm, label: alstm fast, word_dropout: 0.1", _SHORT),
        ("alstm, label: alstm slow, word_dropout: 0.3", f"{_SHORT}, lr: 0.002"),
        (f"alstm, label: alstm frozen, {_FROZEN}: [0.1, 0.3]", f"{_LONG}, lr: [0.003, 0.0081]"),
        (f"alstm, label: alstm clipped, {_FROZEN}: 0.3", f"{_LONG}, lr: 0.003, clip: 1"),
        (f"alstm, label: alstm wide, hidden: 256, {_FROZEN}: 0.3", f"{_LONG}, lr: 0.003"),
        (f"te, layers: 1, {_FROZEN}: 0.1", _SHORT),
    )
]

# By name: a title, the sweep, and its --set options.
RUNS = {
    "floor": (
        "TF-IDF, on the SDA paper's 40 tokens and on whole texts",
        "sda",
        [
            "methods=[{name: tfidf, label: 40 tokens, train: {max_tokens: 40}}, tfidf]",
            "seeds=1",
        ],
    ),
    "sda-cnn-one-seed": (
        "The SDA paper's grid on the CNN, with one seed",
        "sda",
        ["architectures=[cnn]", "seeds=1", "ensembles=orderings", VECTORS],
    ),
    "sda-cnn": (
        "The SDA paper's grid on the CNN",
        "sda",
        ["architectures=[cnn]", "ensembles=[seeds, orderings]", VECTORS],
    ),
    "sda-others": (
        "The SDA paper's grid on the other architectures",
        "sda",
        ["architectures=[lstm, alstm, te]", "seeds=1", VECTORS],
    ),
    "ewc-strength": (
        "EWC with its strength chosen on the sources, and replay",
        "sda",
        [
            "architectures=[cnn]",
            "methods=[init, {name: ewc, strength: [1, 10, 100, 1000, 10000, 100000]}, replay]",
            "seeds=1",
            VECTORS,
        ],
    ),
    "sda-baselines": ("The SDA paper's other systems", "sda-baselines", ["seeds=1", VECTORS]),
    "causal": ("The causal paper's Tables 1 and 3", "causal", [*SMALL_BERT, "seeds=1"]),
    "causal-seeds": (
        "The causal model against ERM, with three seeds",
        "causal",
        ["methods=[erm, causal]", *SMALL_BERT],
    ),
    "causal-diverse": ("The causal paper's Table 2", "causal-diverse", [*SMALL_BERT, "seeds=1"]),
    "causal-unseen": ("The causal paper's Figure 4", "causal-unseen", [*SMALL_BERT, "seeds=1"]),
    "causal-base": (
        "The causal model against ERM on BERT-base",
        "causal",
        ["methods=[erm, causal]", "targets=[kitchen]", "train.epochs=2", "seeds=1"],
    ),
    "recipe-words": (
        "Every word-level recipe tried, with its settings chosen by leaving one source out",
        "best",
        [f"architectures=[{', '.join(_WORD_RECIPES)}]", "select=leave-one-out", "seeds=1", VECTORS],
    ),
    "best": ("The word-level recipe", "best", [VECTORS]),
    "best-unseen": (
        "The word-level recipe on ten categories that took no part in choosing it",
        "best",
        ["data=amazon-unseen", VECTORS],
    ),
    "recipe-small-bert": (
        "Encoder recipes on the small BERT, each with its rate chosen on the sources",
        "causal",
        [
            "methods=[erm, {name: erm, label: ema, train: {averaging: ema, ema_decay: 0.97}},"
            " {name: erm, label: swad, train: {averaging: swad}},"
            " {name: erm, label: head first, train: {head_epochs: 1}}]",
            SMALL_BERT[0],
            "train={lr: [1e-4, 3e-4], epochs: 3}",
            "seeds=1",
        ],
    ),
    "llm": (
        "A small language model on books",
        "causal-llm",
        [
            "methods=[tfidf, {name: llm, shots: 0, label: llm 0-shot},"
            " {name: llm, shots: 3, label: llm 3-shot}]",
            "methods.llm.model=google/flan-t5-small",
            "methods.llm.instruction=Is the sentiment of each review {labels}?"
            " Answer with one word.",
            "targets=[books]",
            "seeds=1",
        ],
    ),
}
