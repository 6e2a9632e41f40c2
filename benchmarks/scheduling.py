"""How busy the driver keeps its slots, and its memory, on a real Ray whose stages only sleep."""

import argparse
import os
import resource
import sys
import tempfile
import time
from unittest import mock

from rich.console import Console

from dgsweep.execution import cluster
from dgsweep.execution.run import run_sweep
from dgsweep.store.store import Store
from dgsweep.sweeps.sweep import load_sweep

CASES = {
    # Logical resources, seconds for a CNN stage, and overrides of the `sda` preset.
    "cpus": ({"num_cpus": 8}, 8, ["seeds=1", "architectures=[cnn, te]", "targets=[kitchen, dvd]"]),
    "gpus": ({"num_cpus": 8, "num_gpus": 2}, 8, ["seeds=1", "methods=[combined, init, hat]"]),
    "memory": ({"num_cpus": 2}, 0, ["seeds=47"]),
}


def run_case(name, folder):
    resources, seconds, overrides = CASES[name]
    os.environ |= {"SLEEP_SECONDS": str(seconds), "PYTHONPATH": os.pathsep.join(sys.path)}
    sweep = load_sweep("sda", ["data={name: demo, reviews: 40}", "vectors=random-10", *overrides])
    extra = resources | {
        "runtime_env": {"worker_process_setup_hook": "benchmarks.sleeping.install"}
    }
    start = cluster._start

    def start_sleepers(address):
        import ray

        init = ray.init
        with mock.patch.object(ray, "init", lambda *a, **options: init(*a, **options | extra)):
            start(address)

    with mock.patch.object(cluster, "_start", start_sleepers):
        run_sweep(sweep, Store(folder), Console(stderr=True), address="local")


def busy_share(spans, slots):
    """From when the last slot came up until the last stack started."""
    first_starts = {}
    for worker, start, _ in sorted(spans):
        first_starts.setdefault(worker, start)
    since, until = sorted(first_starts.values())[slots - 1], max(start for _, start, _ in spans)
    busy = sum(max(0, min(end, until) - max(start, since)) for _, start, end in spans)
    return busy / (slots * (until - since)), until - since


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
        records = store.finished({key for trial in trials for key in trial.stages}).values()
    spans = {(about["worker"], *about["busy"]) for about in records}
    print(
        f"{len(trials):,} trials, {len(records):,} stages, {len(spans):,} stacks in {seconds:.0f} s"
    )
    print(f"driver's peak memory: {peak:.0f} MB")
    if case != "memory":
        share, window = busy_share(spans, CASES[case][0]["num_cpus"])
        devices = sorted({about["gpus"] for about in records})
        print(f"slots busy: {share:.1%} of {window:.0f} s; CUDA_VISIBLE_DEVICES: {devices}")


if __name__ == "__main__":
    main()
