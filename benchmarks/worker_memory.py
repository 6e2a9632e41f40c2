"""The memory of one Train worker over more than 1,000 stages, on the demo data."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

# Each seed has 188 stages of each architecture. The words' vectors have their usual size.
SWEEP = [
    "data={name: demo, reviews: 100}",
    "methods=[init, ewc, imm-mean, imm-mode, hat]",
    "vectors=random",
    "seeds=2",
    "train.epochs=1",
    "resources.slots=1",
]
STAGES_BETWEEN_ROWS = 100


def worker_memory(driver):
    for process in psutil.Process(driver.pid).children(recursive=True):
        try:
            if "RayTrainWorker" in " ".join(process.cmdline()):
                return process.pid, process.memory_info().rss
        except psutil.NoSuchProcess:
            continue
    return None


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Stages | Worker | Resident (MB) |\n| ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "dgsweep", "run", "sda", "--out", folder]
        command += ["--address", "local", *(part for each in SWEEP for part in ("--set", each))]
        driver, due = subprocess.Popen(command, stdout=subprocess.DEVNULL), STAGES_BETWEEN_ROWS
        while driver.poll() is None:
            stages = len(list(Path(folder).glob("records/*.parquet")))
            if stages >= due and (found := worker_memory(driver)):
                print(f"| {stages} | {found[0]} | {found[1] / 1e6:.0f} |", flush=True)
                due += STAGES_BETWEEN_ROWS
            time.sleep(1)
    sys.exit(driver.returncode)


if __name__ == "__main__":
    main()
