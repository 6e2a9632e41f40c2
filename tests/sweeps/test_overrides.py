"""--set takes effect, or is refused."""

import pytest

from dgsweep.errors import InputError
from dgsweep.sweeps.pairings import pairings
from dgsweep.sweeps.parts import load_programme
from tests.helpers import TINY

OWN_EPOCHS = {
    "architectures": [{"name": "cnn", "train": {"epochs": 5}}, "lstm"],
    "methods": [
        "init",
        {"name": "erm", "train": {"epochs": 7, "lr": 0.5}},
        {"name": "tfidf", "train": {"epochs": 1}},
    ],
}


def epochs(values, *overrides):
    [sweep] = load_programme(TINY | values, overrides).sweeps
    found = {
        (pair.architecture.label, pair.method.label): pair.candidates()[0].train.epochs
        for pair in pairings(sweep)
    }
    # A launch sends the values, and not the command line.
    if overrides:
        assert epochs(sweep.document.values) == found
    return found


@pytest.mark.parametrize("override", ["train.epochs=3", "train={epochs: 3}"])
def test_it_beats_the_train_of_an_entry_in_the_file(override):
    assert list(epochs(OWN_EPOCHS).values()) == [5, 7, 2, 7, 1]
    assert list(epochs(OWN_EPOCHS, override).values()) == [3, 3, 3, 3, 1]


@pytest.mark.parametrize("step", [1, -1])
def test_the_narrower_of_two_wins_in_either_order(step):
    overrides = ["train.epochs=3", "methods.erm.train.epochs=9"][::step]
    assert list(epochs(OWN_EPOCHS, *overrides).values()) == [3, 9, 3, 9, 1]


def test_an_architectures_beats_a_methods_unless_other_architectures_need_that():
    override = "architectures.cnn.train.epochs=3"
    assert list(epochs(OWN_EPOCHS | {"architectures": ["cnn"]}, override).values()) == [3, 3, 1]
    with pytest.raises(InputError, match="erm would take this on every architecture"):
        epochs(OWN_EPOCHS, override)


def test_entries_that_it_would_make_equal_are_refused():
    methods = [{"name": "erm", "train": {"epochs": count}} for count in (5, 7)]
    with pytest.raises(InputError, match="with the `train` of --set, erm is listed twice"):
        epochs({"methods": methods}, "train.epochs=3")


@pytest.mark.parametrize(
    ("values", "overrides", "cause"),
    [
        ({"methods": ["tfidf"]}, ["train.epochs=3"], "takes gradient steps"),
        ({"methods": ["tfidf"]}, ["train={class_weights: true, lr: 1}"], "takes gradient steps"),
        ({"methods": ["tfidf"]}, ["vectors=random"], "reads word vectors"),
        ({"architectures": ["encoder"]}, ["vectors=random"], "reads word vectors"),
        ({"methods": ["das"]}, ["architectures.cnn.filters=9"], "its own network"),
        ({"methods": ["erm"]}, ["orderings=curriculum"], "no sequential method"),
        ({"methods": ["erm"]}, ["ensembles=orderings"], "no sequential method"),
        ({"methods": ["tfidf"]}, ["methods.tfidf.train.lr=3"], "takes no gradient steps"),
        ({"methods": ["tfidf"]}, ["methods.tfidf.train.max_tokens=3"], None),
        ({}, ["resources.workers=2"], "only an encoder"),
        ({}, ["train.ema_decay=0.5"], "is off"),
        ({}, ["methods.ewc.train.head_lr=0.5"], "is off"),
        ({}, ["methods=[{name: erm, train: {lr: 1}}]", "train.lr=2"], "has its own train.lr"),
        ({"methods": {"name": "causal", "without": "both"}}, ["methods=[causal]"], None),
        ({"methods": [{"name": "causal", "without": "both"}]}, ["methods.0.beta=5"], "overrule"),
        ({"methods": ["tfidf"]}, ["train.class_weights=true"], None),
        ({}, ["train.ema_decay=0.5", "train.averaging=ema"], None),
        ({}, ["train.averaging=none", "train.head_epochs=0"], None),
    ],
)
def test_one_that_nothing_would_read_is_refused(values, overrides, cause):
    if cause is None:
        assert epochs(values, *overrides)
    else:
        with pytest.raises(InputError, match=f"would change nothing: .*{cause}"):
            epochs(values, *overrides)


def test_it_is_enough_that_one_part_reads_it():
    floor, network = (TINY | {"name": name, "methods": [name]} for name in ("tfidf", "erm"))
    assert load_programme({"parts": [floor, network]}, ["vectors=random"]).has_parts
    with pytest.raises(InputError, match="would change nothing"):
        load_programme({"parts": [floor, network]}, ["tfidf.vectors=random"])
