"""Checks each method's published setting against its baseline, on the sources' validation rows."""

import argparse
import sys
from functools import cache
from statistics import mean, stdev
from typing import NamedTuple

import dgsweep
from benchmarks.common import markdown_table
from dgsweep.analysis.stored_sweep import StoredSweep
from dgsweep_trainers.catalog import METHODS

# The points that a value may cost, beyond the standard error of its gap.
TOLERANCE = 1.0
# The sources, in the order of a sequence, and the target, on which nothing is chosen.
SUITES = {
    "amazon": (["books", "dvd", "electronics"], "kitchen"),
    "diverse": (["airline", "amazon", "imdb"], "yelp"),
}
BERT = {
    "name": "encoder",
    "model": "google/bert_uncased_L-2_H-128_A-2",
    "train": {"lr": 1e-4, "epochs": 3, "max_tokens": 64},
}

COLUMNS = {
    "CNN": ("cnn", "kept"),
    "CNN, last": ("cnn", "last"),
    "BERT": ("encoder", "kept"),
    "BERT, last": ("encoder", "last"),
}


class Ladder(NamedTuple):
    setting: str
    # The published value, and then ever milder ones.
    values: tuple[float, ...]


LADDERS = {
    "irm": Ladder("weight", (100, 10, 1, 0.1)),
    "vrex": Ladder("weight", (10, 1, 0.1)),
    "dann": Ladder("weight", (1, 0.1, 0.01)),
    "mmd": Ladder("weight", (1, 0.1, 0.01)),
    "coral": Ladder("weight", (1, 0.1, 0.01)),
    "eqrm": Ladder("lr_factor", (0.02, 0.2, 1)),
    "fish": Ladder("meta_lr", (0.5, 0.75, 1)),
    "moe": Ladder("weight", (0.8, 0.08)),
    "causal": Ladder("alpha", (1, 0.1)),
    "moe-a": Ladder("alignment", (1, 0.1, 0.01)),
    "mixup": Ladder("alpha", (0.2, 0.02)),
    "groupdro": Ladder("eta", (0.01, 0.001)),
    "ewc": Ladder("strength", (250, 25, 2.5)),
    "imm-mean": Ladder("strength", (1e-4, 1e-5, 0)),
    "imm-mode": Ladder("strength", (0.01, 0.001, 0)),
    "hat": Ladder("sparsity", (0.75, 0.075, 0)),
    "replay": Ladder("memory", (100, 25)),
}


class Run(NamedTuple):
    # Accuracy on the sources' validation rows, at the epoch that was kept.
    kept: float
    # The same at the last epoch, where an early best epoch cannot hide a collapse. A sequence's
    # curve covers only its last domain, so it has none.
    last: float | None
    target: float


class Gap(NamedTuple):
    """A method's score less its baseline's, for each seed."""

    by_seed: list[float]

    @property
    def error(self):
        """One seed has none, and so is allowed only the tolerance."""
        seeds = len(self.by_seed)
        return stdev(self.by_seed) / seeds**0.5 if seeds > 1 else 0

    @property
    def is_too_costly(self):
        return mean(self.by_seed) < -(TOLERANCE + self.error)

    def __str__(self):
        error = f" ± {self.error:.1f}" if len(self.by_seed) > 1 else ""
        return f"{mean(self.by_seed):+.1f}{error}".replace("-", "−")


def is_sequential(name):
    return METHODS[name].course == "sequential"


def baseline_of(name):
    return "init" if is_sequential(name) else "erm"


def default_of(name):
    return getattr(METHODS[name](), LADDERS[name].setting)


def networks_of(name):
    return ["cnn"] if METHODS[name].needs_gates else ["cnn", "encoder"]


def architecture(network, name):
    if network == "encoder":
        return BERT
    # A sequence stops early by itself, and the other methods would take all 30 epochs.
    return {"name": "cnn"} if is_sequential(name) else {"name": "cnn", "train": {"epochs": 5}}


class Bench:
    def __init__(self, vectors, out, seeds):
        self.vectors, self.out, self.seeds = vectors, out, seeds
        self.runs = cache(self._runs)

    def _runs(self, data, name, network, **settings):
        sources, target = SUITES[data]
        sweep = {
            "data": data,
            "sources": sources,
            "targets": [target],
            "orderings": [sources],
            "split": {"validation": 0.2, "test": 0},
            "architectures": [architecture(network, name)],
            "methods": [{"name": name, **settings}],
            "seeds": self.seeds,
            "vectors": self.vectors,
            "resources": {"cpus": 1},
        }
        rows = dgsweep.run(sweep, self.out, in_process=True).to_pylist()
        if any(row["status"] != "done" for row in rows):
            sys.exit(f"{name} has failed trials; `dgsweep status {self.out}` says why")
        study = StoredSweep.open(self.out).part(None)
        curves = [study.summary(trial.stages[-1]).curve for trial in study.manifest.trials]
        return [
            Run(row["source_accuracy"], None if is_sequential(name) else curve[-1], row["accuracy"])
            for row, curve in zip(rows, curves, strict=True)
        ]

    def gaps(self, data, name, value):
        """By network and epoch, on the sources."""
        found = {}
        for network in networks_of(name):
            own = self.runs(data, name, network, **{LADDERS[name].setting: value})
            pairs = list(zip(own, self.runs(data, baseline_of(name), network), strict=True))
            found[network, "kept"] = Gap([a.kept - b.kept for a, b in pairs])
            if not is_sequential(name):
                found[network, "last"] = Gap([a.last - b.last for a, b in pairs])
        return found


def descent(bench, name):
    """The table's rows for a method, down to the first value that passes, and at least to the
    default."""
    setting, values = LADDERS[name]
    for value in values:
        # To depart from the published value takes a second data set.
        for data in ["amazon"] if value == values[0] else SUITES:
            gaps = bench.gaps(data, name, value)
            fails = any(gap.is_too_costly for gap in gaps.values())
            cells = [gaps.get(column, "") for column in COLUMNS.values()]
            yield [
                f"`{name}`",
                f"`{setting}` {value:g}",
                data,
                *cells,
                "fails" if fails else "passes",
            ]
            if fails:
                break
        if not fails and values.index(value) >= values.index(default_of(name)):
            return


def source_table(bench, names):
    rows = [row for name in names for row in descent(bench, name)]
    return markdown_table(["Method", "Setting", "Data", *COLUMNS, "Verdict"], rows)


def target_table(bench, names):
    """Of each default that is not the published value. It is for after the choice."""
    entries = [(baseline, {}) for baseline in dict.fromkeys(map(baseline_of, names))]
    for name in names:
        setting, [published, *_] = LADDERS[name]
        if (default := default_of(name)) != published:
            entries += [(name, {setting: published}), (name, {setting: default})]
    rows = []
    for name, settings in entries:
        each = (bench.runs("amazon", name, network, **settings) for network in networks_of(name))
        scores = [f"{mean(run.target for run in runs):.1f}" for runs in each]
        given = "".join(f"`{setting}` {value:g}" for setting, value in settings.items())
        rows.append([f"`{name}`", given, *scores])
    return markdown_table(["Method", "Setting", "CNN", "BERT"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", metavar="METHOD", help="by default, all")
    parser.add_argument("--vectors", required=True, help="the file of word vectors")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", default="runs/defaults", help="the store, which resumes a run")
    parser.add_argument("--target", action="store_true", help="print the target's scores instead")
    options = parser.parse_args()
    if unknown := set(options.methods) - set(LADDERS):
        parser.error(f"no check for {', '.join(sorted(unknown))}; choose from {', '.join(LADDERS)}")
    table = target_table if options.target else source_table
    print(
        table(Bench(options.vectors, options.out, options.seeds), options.methods or list(LADDERS))
    )


if __name__ == "__main__":
    main()
