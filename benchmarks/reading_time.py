"""Reading and tokenising a large CSV file with the defaults, and again from the cache."""

import argparse
import csv
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dgsweep.sweeps.sweep import load_sweep


def write_reviews(path, rows):
    """Each is two halves of real reviews and a word of its own, so that none is a copy."""
    dataset, draws = load_sweep({"data": "amazon"}).inputs().dataset, random.Random(0)
    texts, domains, labels = dataset.texts.to_pylist(), *map(dataset.column, ("domain", "label"))
    labelled = [row for row, label in enumerate(labels) if label >= 0]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["product", "review", "label"])
        for number in range(rows):
            first, second = draws.choices(labelled, k=2)
            start, end = texts[first], texts[second]
            text = f"{start[: len(start) // 2]} item{number} {end[len(end) // 2 :]}"
            writer.writerow([dataset.domains[domains[first]], text, labels[first]])


def measure(path, cache):
    command, started = [sys.executable, "-m", "dgsweep", "data", path], time.perf_counter()
    environment = os.environ | {"DGSWEEP_CACHE": cache}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[100_000, 1_000_000])
    print("| Rows | File (MB) | First (s) | Peak memory (GB) | Again (s) |\n|" + " ---: |" * 5)
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder:
            write_reviews(path := Path(folder, "reviews.csv"), rows)
            (first, memory), (again, _) = measure(path, folder), measure(path, folder)
            size = path.stat().st_size / 1e6
            print(
                f"| {rows:,} | {size:.0f} | {first:.0f} | {memory:.1f} | {again:.1f} |", flush=True
            )


if __name__ == "__main__":
    main()
