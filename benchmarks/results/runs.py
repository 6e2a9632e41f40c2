"""Each published run, as the arguments of `dgsweep run`. FILE stands for the word vectors."""

from typing import NamedTuple


class Run(NamedTuple):
    title: str
    sweep: str
    settings: list[str]
    # Which of the report's sections on the papers it fills enough of to show.
    of_the_papers: tuple[str, ...] = ("claims", "papers")


VECTORS = "vectors=FILE"
SMALL_BERT = "architectures.encoder.model=google/bert_uncased_L-2_H-128_A-2"
SMALL = [SMALL_BERT, "train={lr: 1e-4, epochs: 3}"]
# Two runs were made with these published values, which are not the defaults.
PUBLISHED = ["methods.irm.weight=100", "methods.vrex.weight=10"]
_PUBLISHED_ALIGNMENT = ["methods.mmd.weight=1", "methods.moe-a.alignment=1"]

_SHORT, _LONG = (f"averaging: ema, batch_size: 16, epochs: {epochs}" for epochs in (6, 12))
_FROZEN = "frozen_vectors: true, word_dropout"
WORD_RECIPES = [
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

_EMA = "averaging: ema, ema_decay: 0.97"
ENCODER_RECIPES = {
    label: f"{{name: erm, label: {label}, train: {{{train}}}}}"
    for label, train in (
        ("ema", _EMA),
        ("swad", "averaging: swad"),
        ("head first", "head_epochs: 1"),
        ("recipe", f"head_epochs: 1, {_EMA}"),
    )
}
MINILM = [
    f"methods=[erm, {ENCODER_RECIPES['recipe']}]",
    "architectures.encoder.model=sentence-transformers/all-MiniLM-L6-v2",
    "train={lr: 5e-5, epochs: 2}",
]


def listed(key, entries):
    return f"{key}=[{', '.join(entries)}]"


RUNS = {
    "floor": Run(
        "TF-IDF, on the SDA paper's 40 tokens and on whole texts",
        "sda",
        [
            "methods=[{name: tfidf, label: 40 tokens, train: {max_tokens: 40}}, tfidf]",
            "seeds=1",
        ],
    ),
    "sda": Run("The SDA paper's grid, with one seed", "sda", ["seeds=1", VECTORS]),
    "sda-cnn": Run(
        "The SDA paper's grid on the CNN, with five seeds",
        "sda",
        ["architectures=[cnn]", "ensembles=[seeds, orderings]", VECTORS],
    ),
    "sda-alstm": Run(
        "EWC on the attention LSTM, with three seeds",
        "sda",
        ["architectures=[alstm]", "methods=[init, ewc]", "seeds=3", VECTORS],
        of_the_papers=("claims",),
    ),
    "ewc-strength": Run(
        "EWC with its strength chosen on the sources, and replay",
        "sda",
        [
            "architectures=[cnn]",
            "methods=[init, {name: ewc, strength: [1, 10, 100, 1000, 10000, 100000]}, replay]",
            "seeds=1",
            VECTORS,
        ],
        of_the_papers=(),
    ),
    "sda-baselines": Run("The SDA paper's other systems", "sda-baselines", ["seeds=1", VECTORS]),
    "causal": Run(
        "The causal paper's Tables 1 and 3",
        "causal",
        [*SMALL, "seeds=1", *PUBLISHED, *_PUBLISHED_ALIGNMENT],
    ),
    "causal-seeds": Run(
        "The causal model against ERM, with three seeds",
        "causal",
        ["methods=[erm, causal]", *SMALL],
    ),
    "causal-diverse": Run(
        "The causal paper's Table 2", "causal-diverse", [*SMALL, "seeds=1", *PUBLISHED]
    ),
    "causal-diverse-seeds": Run(
        "The causal model against ERM on the diverse domains, with three seeds",
        "causal-diverse",
        ["methods=[erm, causal]", *SMALL],
    ),
    "causal-unseen": Run("The causal paper's Figure 4", "causal-unseen", SMALL),
    "causal-base": Run(
        "The causal model against ERM on BERT-base",
        "causal",
        ["methods=[erm, causal]", "targets=[kitchen]", "train.epochs=2", "seeds=1"],
    ),
    "llm": Run(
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
    "recipe-words": Run(
        "Word-level recipes tried",
        "best",
        [listed("architectures", WORD_RECIPES), "select=leave-one-out", "seeds=1", VECTORS],
    ),
    "best": Run("The word-level recipe", "best", [VECTORS]),
    "best-unseen": Run(
        "The word-level recipe on ten further categories", "best", ["data=amazon-unseen", VECTORS]
    ),
    "recipe-small-bert": Run(
        "Encoder recipes tried",
        "causal",
        [
            listed("methods", ["erm", *ENCODER_RECIPES.values()]),
            SMALL_BERT,
            "train={lr: [1e-4, 3e-4], epochs: 3}",
            "seeds=1",
        ],
        of_the_papers=(),
    ),
    "recipe-minilm": Run("The encoder recipe", "causal", MINILM, of_the_papers=()),
    "recipe-minilm-unseen": Run(
        "The encoder recipe on ten further categories", "causal-unseen", [*MINILM, "seeds=1"]
    ),
}
