"""The captions of the papers' tables, their misprints, and how our set-up differs."""

from collections.abc import Mapping
from typing import Any

from dgsweep.store.manifest import Manifest
from dgsweep_trainers.catalog import ARCHITECTURES
from dgsweep_trainers.settings import TrainSettings

CAPTIONS = {
    ("sda", "I"): "methods at their best order, target books",
    ("sda", "II"): "EWC in anti-curriculum order, and other systems at their best source",
    ("sda", "III"): "methods at their best order, target kitchen",
    ("sda", "IV"): "orderings for kitchen, CNN and LSTM",
    ("sda", "V"): "orderings for kitchen, ALSTM and TE",
    ("sda", "VI"): "orderings for electronics, CNN and LSTM",
    ("sda", "VII"): "orderings for electronics, ALSTM and TE",
    ("sda", "VIII"): "methods at their best order, target electronics",
    ("sda", "IX"): "methods at their best order, target dvd",
    ("sda", "X"): "orderings for dvd, CNN and LSTM",
    ("sda", "XI"): "orderings for dvd, ALSTM and TE",
    ("sda", "XII"): "orderings for books, CNN and LSTM",
    ("sda", "XIII"): "orderings for books, ALSTM and TE",
    ("causal", "1"): "Amazon categories",
    ("causal", "2"): "diverse domains",
    ("causal", "3"): "ablations",
    ("causal", "4"): "against a large language model",
}
_SWAPPED = "The published HAT and EWC rows for TE in Table VII appear to be swapped."
ERRATA = {
    ("sda", "I"): ["The paper prints 55 for HAT with LSTM; its Table XII peaks at 55.7."],
    ("sda", "II"): [
        "For CNN on books and electronics, the paper prints its best order and not its"
        " anti-curriculum order (72.1 and 76.95)."
    ],
    ("sda", "III"): ["The published 71.08 cannot be a mean of five runs on 400 reviews."],
    ("sda", "VII"): [_SWAPPED],
    ("sda", "VIII"): [_SWAPPED],
    ("sda", "XI"): ["The published 25.5 is probably a misprint of 52.5."],
    ("causal", "1"): ["The paper does not say which encoder its MoE rows use."],
    ("causal", "4"): [
        "The paper gives no prompt, and its figures for the last two domains fit test sets of only"
        " 309 and 98 reviews."
    ],
    ("causal", "2"): ["Improvement is over EQRM, as in the paper, and not over the best baseline."],
}
_PAPER_SPLITS = {
    "sda": {"validation": 0.16, "test": 0.2},
    "causal": {"validation": 0.2, "test": 0.0},
}
_PAPER_ENCODERS = ("google-bert/bert-base-uncased", "bert-base-uncased")


def differences(
    manifest: Manifest, key: tuple[str, str], settings: Mapping[str, Mapping[str, Any]]
) -> list[str]:
    """How our set-up differs from the paper's, given a trial's settings for each architecture."""
    paper, found = key[0], ["another random split"]
    if manifest.data == "diverse":
        found = ["another sample of each domain"]
    if manifest.sweep.split != _PAPER_SPLITS[paper]:
        shares = manifest.sweep.split
        found.append(f"{shares['validation']:.0%} validation and {shares['test']:.0%} test rows")
    for label, given in settings.items():
        setup = manifest.setups[label]
        if setup.name == "encoder" and setup.input not in _PAPER_ENCODERS:
            found.append(f"the encoder {setup.input}, not BERT-base")
        elif setup.name != "encoder" and setup.input not in ("glove-840b", ""):
            found.append(f"word vectors {setup.input}, not GloVe 840B")
        if (kind := ARCHITECTURES.get(setup.name)) is None:
            changed = (name for name in given if name.startswith("train."))
            found += [f"{name.removeprefix('train.')} {given[name]}" for name in changed]
            continue
        usual = {"train": TrainSettings(**kind.train_defaults), "architecture": kind()}
        for name, value in given.items():
            part, _, setting = name.partition(".")
            if part in usual and setting != "model" and getattr(usual[part], setting) != value:
                found.append(f"{setting} {value}")
    if key == ("sda", "II"):
        found.append(
            "the other systems keep a text's first tokens and choose their epochs on the sources,"
            " and DSR mixes its sources' heads"
        )
    elif paper == "sda":
        found.append("one trainer and batch size for all methods")
    return [f"Unlike the paper: {'; '.join(dict.fromkeys(found))}."]
