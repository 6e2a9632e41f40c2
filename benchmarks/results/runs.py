"""Each published run, as the arguments of `dgsweep run`. FILE stands for the word vectors."""

from typing import NamedTuple


class Run(NamedTuple):
    sweep: str
    settings: list[str]
    # The keys of the report's tables that the page draws on. Only these are recorded.
    tables: list[str]


SCORES, GAPS, CLAIMS = "targets-1-source", "baselines-1-source", "claims"
VECTORS = "vectors=FILE"
SMALL_BERT = "architectures.encoder.model=google/bert_uncased_L-2_H-128_A-2"
SMALL = [SMALL_BERT, "train={lr: 1e-4, epochs: 3}"]
# Two runs were made with these published values, which are not the defaults.
_PUBLISHED = ["methods.irm.weight=100", "methods.vrex.weight=10"]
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
        "sda",
        ["methods=[{name: tfidf, label: 40 tokens, train: {max_tokens: 40}}, tfidf]", "seeds=1"],
        [SCORES],
    ),
    "sda": Run(
        "sda",
        ["seeds=1", VECTORS],
        ["targets-2-source", "targets-3-source", "targets-4-source", CLAIMS, "sda-II"],
    ),
    "sda-cnn": Run(
        "sda",
        ["architectures=[cnn]", "ensembles=[seeds, orderings]", VECTORS],
        [SCORES, GAPS, CLAIMS, "policies-1-source", "ensembles", "sda-II"],
    ),
    "sda-alstm": Run(
        "sda",
        ["architectures=[alstm]", "methods=[init, ewc]", "seeds=3", VECTORS],
        [SCORES, GAPS, CLAIMS],
    ),
    "ewc-strength": Run(
        "sda",
        [
            "architectures=[cnn]",
            "methods=[init, {name: ewc, strength: [1, 10, 100, 1000, 10000, 100000]}, replay]",
            "seeds=1",
            VECTORS,
        ],
        [GAPS, "search"],
    ),
    "sda-baselines": Run("sda-baselines", ["seeds=1", VECTORS], [SCORES, GAPS, "sda-II"]),
    "causal": Run(
        "causal",
        [*SMALL, "seeds=1", *_PUBLISHED, *_PUBLISHED_ALIGNMENT],
        [SCORES, CLAIMS],
    ),
    "causal-seeds": Run("causal", ["methods=[erm, causal]", *SMALL], [SCORES, GAPS, CLAIMS]),
    "causal-diverse": Run("causal-diverse", [*SMALL, "seeds=1", *_PUBLISHED], [SCORES]),
    "causal-diverse-seeds": Run(
        "causal-diverse", ["methods=[erm, causal]", *SMALL], [SCORES, GAPS, CLAIMS]
    ),
    "causal-unseen": Run("causal-unseen", SMALL, [SCORES, GAPS, CLAIMS]),
    "causal-base": Run(
        "causal",
        ["methods=[erm, causal]", "targets=[kitchen]", "train.epochs=2", "seeds=1"],
        [SCORES, GAPS],
    ),
    "llm": Run(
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
        [SCORES],
    ),
    "recipe-words": Run(
        "best",
        [listed("architectures", WORD_RECIPES), "select=leave-one-out", "seeds=1", VECTORS],
        ["search", *(f"targets-{number}-leave-one-out" for number in (4, 5))],
    ),
    "best": Run("best", [VECTORS], [SCORES, "targets-2-source"]),
    "best-unseen": Run("best", ["data=amazon-unseen", VECTORS], [SCORES, "targets-2-source"]),
    "recipe-small-bert": Run(
        "causal",
        [
            listed("methods", ["erm", *ENCODER_RECIPES.values()]),
            SMALL_BERT,
            "train={lr: [1e-4, 3e-4], epochs: 3}",
            "seeds=1",
        ],
        [SCORES, "search"],
    ),
    "recipe-minilm": Run("causal", MINILM, [SCORES]),
    "recipe-minilm-unseen": Run("causal-unseen", [*MINILM, "seeds=1"], [SCORES]),
}
