"""Each method's time per trial and its scores, from the finished trials of a store."""

import argparse
from collections import defaultdict
from statistics import mean

from benchmarks.common import markdown_table
from dgsweep.analysis.results import trial_row
from dgsweep.analysis.stored_sweep import StoredSweep
from dgsweep.analysis.study import Study
from dgsweep.planning.plan import make_plan
from dgsweep.store.store import Store
from dgsweep.sweeps.sweep import load_sweep

COLUMNS = ("Method", "Trials", "Seconds per trial", "Epochs (best)", "Sources", "Target")


def open_study(out, sweep_name, overrides):
    """A store keeps only its last plan, so a sweep that was run in parts is planned again."""
    if sweep_name is None:
        return StoredSweep.open(out).part(None)
    sweep, store = load_sweep(sweep_name, overrides), Store(out)
    inputs = sweep.inputs()
    return Study(store, make_plan(sweep, inputs, store).manifest, inputs.dataset.rows)


def row_name(trial, by_pair):
    name = trial.label if trial.architecture == "own" else f"{trial.label} on {trial.architecture}"
    sources = " > ".join(trial.ordering) or " + ".join(trial.sources)
    return f"{name}, {sources} → {trial.target}" if by_pair else name


def summary(study, trials):
    """A trial is charged for its whole chain, even for stages that it shares with others."""
    chains = [[study.record(key).metadata for key in trial.stages] for trial in trials]
    scores = [trial_row(study, trial) for trial in trials]
    epochs = [
        f"{mean(len(s['curve']) for s in stages):.0f} ({mean(s['best_epoch'] for s in stages):.0f})"
        for stages in zip(*chains, strict=False)
    ]
    return [
        str(len(trials)),
        f"{mean(sum(stage['seconds'] for stage in chain) for chain in chains):.1f}",
        " + ".join(epochs),
        # A language model answers only for its target.
        *(
            f"{mean(row[name] for row in scores):.2f}" if name in scores[0] else "–"
            for name in ("source_accuracy", "accuracy")
        ),
    ]


def table(study, by_pair):
    groups = defaultdict(list)
    for trial in study.manifest.trials:
        if study.status(trial) == "done":
            groups[row_name(trial, by_pair)].append(trial)
    rows = [[name, *summary(study, trials)] for name, trials in groups.items()]
    return markdown_table(COLUMNS, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the store")
    parser.add_argument("sweep", nargs="?", help="a sweep to look up, instead of the store's plan")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--by-pair", action="store_true", help="a row per sources and target")
    arguments = parser.parse_args()
    print(table(open_study(arguments.out, arguments.sweep, arguments.set), arguments.by_pair))


if __name__ == "__main__":
    main()
