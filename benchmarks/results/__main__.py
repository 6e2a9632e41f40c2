"""Makes runs, records them in docs/results.json, and rewrites the tables of docs/results.md."""

import argparse
import json
import sys
from pathlib import Path

import dgsweep
from benchmarks.results.page import refreshed
from benchmarks.results.recorded import as_json, recorded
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
        print(f"Recorded {name}. Check the text around its tables, which is written by hand.")
    publish({})


def publish(new):
    file, page = DOCS / "results.json", DOCS / "results.md"
    results = json.loads(file.read_text()) | new
    file.write_text(as_json(results))
    page.write_text(refreshed(page.read_text(), results))


if __name__ == "__main__":
    main()
