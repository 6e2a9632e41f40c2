"""The time of `results` and of the HTML report on `sda` stores of made-up records."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from dgsweep.datasets.splits import Split
from dgsweep.planning.plan import make_plan
from dgsweep.store.record import Record
from dgsweep.store.store import Store
from dgsweep.sweeps.sweep import load_sweep


def fill_store(folder, seeds):
    sweep, store = load_sweep("sda", [f"seeds={seeds}"]), Store(folder)
    inputs = sweep.inputs()
    plan, dataset = make_plan(sweep, inputs, store), inputs.dataset
    store.write_manifest(plan.manifest, dataset.rows)
    domain, label, split = map(dataset.column, ("domain", "label", "split"))
    rng = np.random.default_rng(0)
    ease = rng.normal(1.2, 1.2, len(label)) * (2 * label - 1)
    samples = np.flatnonzero(split == Split.VALIDATION)[::54].tolist()
    for key, stage in plan.stages.items():
        trained = [dataset.domains.index(name) for each in stage.chain() for name in each.domains]
        seen = np.isin(domain, trained) & (split == Split.TRAIN)
        rows = np.flatnonzero((split != Split.UNLABELLED) & ~seen)
        positive = 1 / (
            1 + np.exp(-ease[rows] - rng.normal(0, 0.6 + 0.1 * rng.random(), len(rows)))
        )
        curve = [
            {"epoch": epoch, "train_loss": 1 / epoch, "validation_loss": rng.random()}
            | {"validation_accuracy": 84 - 9 / epoch + rng.random(), "validation_macro_f1": 80.0}
            for epoch in range(1, 14)
        ]
        attention = [
            {
                "row": row,
                "words": ["word", "good"] * 20,
                "weights": rng.random(40).round(4).tolist(),
            }
            for row in (samples if stage.recipe.architecture.name == "alstm" else [])
        ]
        metadata = {
            "stack": [key],
            "seconds": 9 + rng.random(),
            "curve": curve,
            "attention": attention,
        }
        store.write_record(
            key, Record(metadata, rows, {"final": np.stack([1 - positive, positive], 1)})
        )
    return len(plan.manifest.trials)


def seconds(*arguments):
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "dgsweep", *arguments], check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[5, 50])
    print("| Trials | Store (MB) | results (s) | HTML report (s) |\n| ---: | ---: | ---: | ---: |")
    for seeds in parser.parse_args().seeds:
        with tempfile.TemporaryDirectory() as out:
            trials = fill_store(out, seeds)
            size = sum(path.stat().st_size for path in Path(out).rglob("*.parquet")) / 1e6
            times = seconds("results", out), seconds("report", out, "--format", "html")
        print(f"| {trials:,} | {size:,.0f} | {times[0]:.1f} | {times[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
