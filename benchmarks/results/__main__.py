"""Makes runs, records their tables in docs/results.json, and writes docs/results.md from that."""

import argparse
import json
import sys
from pathlib import Path

import dgsweep
from benchmarks.results.page import page, recorded
from benchmarks.results.runs import RUNS, VECTORS
from dgsweep.analysis.stored_sweep import StoredSweep

DOCS = Path(__file__).parents[2] / "docs"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", nargs="+", default=[], choices=RUNS, metavar="NAME")
    parser.add_argument("--vectors", help="the file of word vectors")
    parser.add_argument("--out", default="runs/results", help="the store, which all runs share")
    parser.add_argument("--in-process", action="store_true")
    options = parser.parse_args()
    if not options.vectors and any(VECTORS in RUNS[name].settings for name in options.run):
        parser.error("that run needs --vectors")
    for name in options.run:
        run = RUNS[name]
        overrides = [f"vectors={options.vectors}" if s == VECTORS else s for s in run.settings]
        trials = dgsweep.run(
            run.sweep, options.out, overrides=overrides, in_process=options.in_process
        )
        if set(trials["status"].to_pylist()) != {"done"}:
            sys.exit(f"{name} has failed trials; `dgsweep status {options.out}` says why")
        publish({name: recorded(StoredSweep.open(options.out).report(), run)})
    publish({})


def publish(new):
    file = DOCS / "results.json"
    results = (json.loads(file.read_text()) if file.exists() else {}) | new
    # A line a run keeps the file small, and its changes apart.
    lines = (f'"{name}": {json.dumps(results[name])}' for name in sorted(results))
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (DOCS / "results.md").write_text(page(results))


if __name__ == "__main__":
    main()
