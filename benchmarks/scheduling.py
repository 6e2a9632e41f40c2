"""How busy the driver keeps its slots, and its memory, on a real Ray whose stages only sleep."""

import argparse
import os
import resource
import sys
import tempfile
import time
from unittest import mock

import numpy as np
from rich.console import Console

from dgsweep.execution import cluster
from dgsweep.execution.run import run_programme
from dgsweep.store.store import Store
from dgsweep.sweeps.parts import load_programme

CASES = {
    # Logical resources, seconds for a CNN stage, and overrides of the `sda` preset.
    "cpus": ({"num_cpus": 8}, 8, ["seeds=1", "architectures=[cnn, te]", "targets=[kitchen, dvd]"]),
    "gpus": ({"num_cpus": 8, "num_gpus": 2}, 8, ["seeds=1", "methods=[combined, init, hat]"]),
    "memory": ({"num_cpus": 2}, 0, ["seeds=47"]),
}


def run_case(name, folder):
    resources, seconds, overrides = CASES[name]
    os.environ |= {"SLEEP_SECONDS": str(seconds), "PYTHONPATH": os.pathsep.join(sys.path)}
    sweep = load_programme(
        "sda", ["data={name: demo, reviews: 40}", "vectors=random-10", *overrides]
    )
    extra = resources | {
        "runtime_env": {"worker_process_setup_hook": "benchmarks.sleeping.install"}
    }
    start = cluster._start

    def start_sleepers(*arguments):
        import ray

        init = ray.init
        with mock.patch.object(ray, "init", lambda *a, **options: init(*a, **options | extra)):
            start(*arguments)

    with mock.patch.object(cluster, "_start", start_sleepers):
        run_programme(sweep, Store(folder), Console(stderr=True), address="local")


def busy_shares(records, slots):
    """From when the last slot came up: until work first runs short, and until the last start.

    Work is short when fewer stacks than slots are running or have all their parents done.
    """
    stacks = {tuple(metadata["stack"]): metadata for metadata in records.values()}.values()
    start, end = np.array([metadata["busy"] for metadata in stacks]).T
    ready = np.array(
        [max((records[k]["busy"][1] for k in s["parents"]), default=0) for s in stacks]
    )
    workers = np.array([metadata["worker"] for metadata in stacks])
    since = sorted(start[workers == worker].min() for worker in set(workers))[slots - 1]
    short = min(at for at in end if at > since and ((ready <= at) & (at < end)).sum() < slots)
    return [
        (
            np.clip(np.minimum(end, at) - np.maximum(start, since), 0, None).sum()
            / (slots * (at - since)),
            at - since,
        )
        for at in (short, start.max())
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    case = parser.parse_args().case
    with tempfile.TemporaryDirectory() as folder:
        started = time.time()
        run_case(case, folder)
        peak, seconds = (
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
            time.time() - started,
        )
        store = Store(folder)
        trials = store.read_manifest()[0].trials
        records = store.finished({key for trial in trials for key in trial.stages})
    stacks = len({tuple(metadata["stack"]) for metadata in records.values()})
    print(f"{len(trials):,} trials, {len(records):,} stages, {stacks:,} stacks in {seconds:.0f} s")
    print(f"driver's peak memory: {peak:.0f} MB")
    if case != "memory":
        shares = busy_shares(records, CASES[case][0]["num_cpus"])
        for until, (share, window) in zip(
            ("work runs short", "the last start"), shares, strict=True
        ):
            print(f"slots busy until {until}: {share:.1%} of {window:.0f} s")
        print("CUDA_VISIBLE_DEVICES:", sorted({metadata["gpus"] for metadata in records.values()}))


if __name__ == "__main__":
    main()
