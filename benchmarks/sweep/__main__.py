"""Times the five sequential methods of `sda` through dgsweep, and through two Ray Tune baselines.

Results are kept in --out, so the same command carries on after an interruption.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.sweep import sides
from benchmarks.sweep.costs import load
from benchmarks.sweep.grid import METHODS, Grid
from benchmarks.sweep.tables import Tables
from benchmarks.sweep.tuned import slots
from dgsweep_trainers.devices.runtime import Runtime, default_device

PARTS = ("choices", "dgsweep", "plain", "flags", "avalanche")


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("runs/benchmark"))
    add("--vectors", default="glove-840b")
    add("--epochs", type=int, default=2, help="of every stage, on every side")
    add("--sample", type=int, default=1, help="baseline trials per architecture and method")
    add("--usual-epochs", type=float, default=12, help="what early stopping gives the preset")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="as for dgsweep run")
    add("--in-process", action="store_true", help="one trial at a time on every side, without Ray")
    add("--plain-only", action="store_true", help="leave out flags, which is slow to compile")
    add("--avalanche", metavar="PYTHON", help="the Python of an environment with avalanche-lib")
    add("--only", choices=PARTS, action="append", help="run these parts, and print no tables")
    add("--inside", choices=PARTS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.out = options.out.absolute()
    return options


def fix_setting(options, overrides):
    """Refuses to mix the results of different settings in one folder."""
    device, file = default_device(), options.out / "setting.json"
    setting = {
        "overrides": overrides,
        "epochs": options.epochs,
        "in_process": options.in_process,
        "slots": slots(options.in_process),
        "device": Runtime(device).describe()["device"],
    }
    earlier = load(file) if file.exists() else {"peak": 0}
    if any(earlier.get(key, value) != value for key, value in setting.items()):
        raise SystemExit(f"{options.out} holds another setting, {earlier}; choose another --out")
    setting |= {"sample": options.sample, "peak": max(earlier["peak"], sides.product_peak(device))}
    sides.save(file, setting)
    return setting


def is_done(part, options, grid):
    if part in ("plain", "flags"):
        files = [sides.trial_file(options.out, part, case) for case in grid.sample(options.sample)]
        if not all(file.exists() for file in files):
            return False
    return (options.out / f"{part}.json").exists()


def main():
    options = parse()
    overrides = [f"methods=[{', '.join(METHODS)}]", "seeds=1", f"vectors={options.vectors}"]
    overrides += [f"train.epochs={options.epochs}", "train.patience=null", *options.set]
    folder, grid = options.out, Grid(overrides)
    if options.inside:
        sides.run_baseline(options.inside, folder, grid, options.sample, options.in_process)
        return
    setting = fix_setting(options, overrides)
    # Reading the data here fills the cache, so that no side pays for it.
    print(f"The baselines' table has {len(grid.corpus.vectors):,} words.", file=sys.stderr)
    baselines = ["plain"] if options.plain_only else ["plain", "flags"]
    for part in options.only or (["dgsweep", "plain"] if options.plain_only else PARTS):
        if is_done(part, options, grid) or (part == "avalanche" and not options.avalanche):
            continue
        print(f"Running {part}; its output is in {folder / part}.log.", file=sys.stderr)
        if part == "avalanche":
            sides.run_avalanche(folder, grid, options.avalanche, options.in_process)
        elif part == "dgsweep":
            timing = sides.run_dgsweep(folder, overrides, options.in_process)
            sides.save(folder / "dgsweep.json", timing)
        else:
            command = [sys.executable, "-m", "benchmarks.sweep", *sys.argv[1:], "--inside", part]
            sides.save(folder / f"{part}.json", sides.watched(command, folder / f"{part}.log"))
    if not options.only:
        print(Tables(folder, grid, setting, options.usual_epochs, baselines))


if __name__ == "__main__":
    main()
