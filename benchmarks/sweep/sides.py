"""Each side of the comparison. It runs as a command of its own, whose time and memory are noted."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import torch

from benchmarks.sweep import baseline
from benchmarks.sweep.tuned import run_each, slots
from dgsweep.files import write_whole

REPOSITORY = Path(__file__).parents[2]
# Reading the processes' memory maps takes time from the cores being measured.
_SECONDS_BETWEEN_READINGS = 10


def watched(command, log):
    """Runs a command, and returns its start, its end and its processes' peak memory together."""
    paths = [str(REPOSITORY), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "WANDB_MODE": "disabled"}
    started, peak = time.time(), 0
    with log.open("a") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        while process.poll() is None:
            try:
                process.wait(_SECONDS_BETWEEN_READINGS)
            except subprocess.TimeoutExpired:
                peak = max(peak, _memory(process.pid))
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed; see {log}")
    return {"started": started, "ended": time.time(), "memory": peak}


def _memory(pid):
    """Shared pages count once, where the system can tell."""
    total, root = 0, psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        try:
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
        except psutil.Error:
            continue
    return total


def run_dgsweep(folder, overrides, in_process):
    """Only an unbroken run has a meaningful time, so an interrupted one starts again."""
    shutil.rmtree(folder / "store", ignore_errors=True)
    command = [sys.executable, "-m", "dgsweep", "run", "sda", "--out", folder / "store"]
    command += ["--in-process"] if in_process else ["--address", "local"]
    command += [part for override in overrides for part in ("--set", override)]
    timing = watched(command, folder / "dgsweep.log")
    # Copying the folder would lose these.
    written = {path.stem: path.stat().st_mtime for path in (folder / "store/records").iterdir()}
    return timing | {"written": written}


def choice_file(folder, case):
    return folder / "choices" / f"{case.architecture}_{case.method.name}.json"


def trial_file(folder, side, case):
    return folder / side / f"{case.name}.json"


def run_baseline(side, folder, grid, sample, in_process):
    """`side` is "plain", "flags", or "choices" to find out what `flags` should compile."""
    if side == "choices":
        tasks = {
            choice_file(folder, case): (case, grid.draws(case)) for case in grid.sample(1)[::-1]
        }
        run_each(baseline.what_to_compile, tasks, grid.corpus, in_process)
        return

    def compiled(case):
        is_flags = side == "flags"
        return json.loads(choice_file(folder, case).read_text())["compiled"] if is_flags else None

    # The Transformer's go first, so that no long trial is left to run alone.
    cases = grid.sample(sample)[::-1]
    tasks = {
        trial_file(folder, side, case): (case, grid.draws(case), compiled(case)) for case in cases
    }
    run_each(baseline.timed_trial, tasks, grid.corpus, in_process)


def run_avalanche(folder, grid, python, in_process):
    """The first sampled EWC trial of each architecture, one in each slot."""
    corpus = grid.corpus

    def run(case):
        result = trial_file(folder, "avalanche", case)
        if result.exists():
            return
        result.parent.mkdir(exist_ok=True)
        handed = result.with_suffix(".pt")
        trial = {
            "architecture": case.architecture,
            "settings": case.settings.model_dump(),
            "strength": case.method.strength,
            "seed": case.seed,
            "vectors": corpus.vectors,
            "classes": corpus.classes,
            "train": [vars(corpus.train[domain]) for domain in case.ordering],
            "target": vars(corpus.whole[case.target]),
        }
        torch.save(trial, handed)
        command = [python, "-m", "benchmarks.sweep.avalanche_ewc", handed, result]
        watched(command, folder / "avalanche.log")
        handed.unlink()

    with ThreadPoolExecutor(slots(in_process)) as pool:
        list(pool.map(run, [case for case in grid.sample(1)[::-1] if case.method.name == "ewc"]))


def product_peak(device):
    """The most FLOP/s that one core, or the GPU, reaches on a large product in either precision."""
    torch.set_num_threads(1)
    size, peak = 8192 if device.type == "cuda" else 1536, 0.0
    for dtype in (torch.float32, torch.bfloat16):
        matrix = torch.randn(size, size, device=device).to(dtype)
        for _ in range(8):
            started = time.perf_counter()
            (matrix @ matrix)[0, 0].item()
            peak = max(peak, 2 * size**3 / (time.perf_counter() - started))
    return peak


def save(path, value):
    write_whole(path, json.dumps(value).encode())
