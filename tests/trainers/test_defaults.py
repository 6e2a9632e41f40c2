"""A method at its defaults learns about as well as its baseline."""

from benchmarks.defaults import Gap, descent
from dgsweep_trainers.catalog import METHODS
from tests.helpers import run

FAMILY = [name for name, kind in METHODS.items() if issubclass(kind, METHODS["erm"])]


def test_no_default_collapses_on_the_demo_data(tmp_path):
    rows = run(
        tmp_path,
        data={"name": "demo", "reviews": 400},
        split={"validation": 0.4, "test": 0},
        architectures=[{"name": "cnn", "filters": 20}],
        methods=FAMILY,
        vectors="random-30",
        train={"epochs": 4, "lr": 0.01},
    )
    scores = {row["method"]: row["source_accuracy"] for row in rows}
    assert scores["erm"] > 85
    assert {name: score for name, score in scores.items() if score < scores["erm"] - 4} == {}


class Measured:
    """Stands in for the training, with gaps by data set and value."""

    def __init__(self, by_seed):
        self.by_seed = by_seed

    def gaps(self, data, name, value):
        return {("cnn", "kept"): Gap([0, 0, 0]), ("cnn", "last"): Gap(self.by_seed[data, value])}


def test_the_check_takes_the_first_value_that_passes_on_both_data_sets():
    costly, noisy = [-1.4, -1.5, -1.6], [0.5, -1.5, -3.5]
    by_seed = {
        ("amazon", 100): costly,
        ("amazon", 10): noisy,
        ("diverse", 10): costly,
        ("amazon", 1): noisy,
        ("diverse", 1): costly,
        ("amazon", 0.1): noisy,
        ("diverse", 0.1): noisy,
    }
    verdicts = [row[-1] for row in descent(Measured(by_seed), "irm")]
    assert verdicts == ["fails", "passes", "fails", "passes", "fails", "passes", "passes"]
