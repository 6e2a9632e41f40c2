"""The peak memory of a command's processes together, on a machine that seems to be smaller."""

import argparse
import contextlib
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from dgsweep.datasets.models import ENGLISH, MULTILINGUAL
from dgsweep.sweeps.sweep import load_sweep

# Runs the command where psutil reports a machine of this size, of which its system takes 0.7 GB.
ON_A_SMALL_MACHINE = """
import sys, psutil
from dgsweep.cli import main

size, real = int(sys.argv.pop(1)), psutil.virtual_memory()
psutil.virtual_memory = lambda: real._replace(
    total=size, available=size - 700_000_000 - psutil.Process().memory_info().rss
)
main()
"""
# What `init` adds to the defaults takes more memory, so the cases have it too.
OWN = ["reviews.csv", "train={head_epochs: 1, averaging: ema, max_tokens: 512}"]
CASES = {
    "english": [*OWN, f"architectures=[{{name: encoder, model: {ENGLISH}}}]"],
    "multilingual": [*OWN, f"architectures=[{{name: encoder, model: {MULTILINGUAL}}}]"],
    "causal": ["causal", "data={path: reviews.csv}", "methods=[causal]", "train={batch_size: 16}"],
}
SHORT = ["targets=[kitchen]", "seeds=1", "train.epochs=2", "resources.checkpoint_seconds=10"]


def write_longest_reviews(path, rows):
    dataset = load_sweep({"data": "amazon"}).inputs().dataset
    texts, domains, labels = dataset.texts.to_pylist(), *map(dataset.column, ("domain", "label"))
    longest_first = sorted(range(len(texts)), key=lambda row: -len(texts[row]))
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["domain", "text", "label"])
        for number, name in enumerate(dataset.domains):
            for label in (0, 1):
                own = [r for r in longest_first if domains[r] == number and labels[r] == label]
                writer.writerows([name, texts[row], label] for row in own[: rows // 2])


def proportional_size(root):
    """Pages that several processes share count once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def measure(gigabytes, arguments, folder):
    command = [sys.executable, "-c", ON_A_SMALL_MACHINE, str(int(gigabytes * 1e9)), *arguments]
    environment = os.environ | {"WANDB_MODE": "offline", "RAY_worker_niceness": "0"}
    process, peak = psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, proportional_size(process))
        time.sleep(1)
    print(f"{arguments[0]}: status {process.returncode}, peak {peak / 1e9:.1f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("gigabytes", type=float)
    parser.add_argument("--rows", type=int, default=16, help="of each domain")
    parser.add_argument("--set", action="append", default=[], help="as for `dgsweep run`")
    parser.add_argument("--export", action="store_true", help="also export the encoder")
    options = parser.parse_args()
    source, *overrides = [*CASES[options.case], *SHORT, *options.set]
    with tempfile.TemporaryDirectory() as folder:
        write_longest_reviews(Path(folder, "reviews.csv"), options.rows)
        run = ["run", source, "--out", "out", "--address", "local"]
        measure(options.gigabytes, run + [f"--set={each}" for each in overrides], folder)
        if options.export:
            export = ["export", "out", "--to", "model", "--architecture", "encoder"]
            measure(options.gigabytes, export, folder)


if __name__ == "__main__":
    main()
