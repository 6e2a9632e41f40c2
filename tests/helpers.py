"""Small sweeps, and the command as a user runs it."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import yaml
from click.testing import CliRunner
from hypothesis import strategies as st

from dgsweep.analysis.stored_sweep import StoredSweep
from dgsweep.cli import main
from dgsweep.datasets import dataset
from dgsweep.datasets.corpus import Corpus
from dgsweep.planning.plan import make_plan
from dgsweep.store.record import Record
from dgsweep.store.store import Store
from dgsweep.sweeps.sweep import load_sweep

# The title of a Tune actor's process, which Tune's wrapper class gives it between calls.
SLOT = "ray::(Slot|ResourceTrainable)"
EVERY_METHOD = ["single", "last-only", "combined", "init", "ewc", "imm-mean", "imm-mode", "hat"]
TINY = {
    "data": {"name": "demo", "reviews": 60},
    "targets": ["kitchen"],
    "architectures": [{"name": "cnn", "filters": 4}],
    "methods": ["init", "ewc"],
    "orderings": [["books", "dvd", "electronics"]],
    "seeds": 1,
    "vectors": "random-10",
    "train": {"epochs": 2, "lr": 0.02},
}
# The arguments of `damaged`.
DAMAGES = st.tuples(
    st.sampled_from(["zeros", "flip", "cut"]),
    st.integers(0, 10**4).map(lambda n: n / 10**4),
    st.sampled_from([1, 16, 4096]),
)


def damaged(data, kind, share, size):
    """The bytes as a failing disk may leave them, from this share of the way through."""
    at = int(share * max(0, len(data) - 1))
    hit = data[at : at + size]
    new = bytes(len(hit)) if kind == "zeros" else bytes(byte ^ 1 for byte in hit)
    return data[:at] if kind == "cut" else data[:at] + new + data[at + size :]


def build_dataset(reviews, shares):
    return dataset.build_dataset(Corpus.of(reviews), shares)


def sweep_file(folder, name="sweep.yaml", **changes):
    path = folder / name
    path.write_text(yaml.safe_dump(TINY | changes, sort_keys=False))
    return path


def dgsweep(*arguments, status=0):
    """Runs the command in this process."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run(folder, out="out", status=0, **changes):
    dgsweep(
        "run", sweep_file(folder, **changes), "--out", folder / out, "--in-process", status=status
    )
    return results(folder / out)


def plan(folder, out="out", **changes):
    arguments = ("plan", sweep_file(folder, **changes), "--out", folder / out, "--json")
    return json.loads(dgsweep(*arguments).stdout)


def planned(folder, **changes):
    sweep = load_sweep(str(sweep_file(folder, **changes)))
    return make_plan(sweep, sweep.inputs(), Store(folder / "out"))


def a_record():
    draws = np.random.default_rng(0).random((2, 50, 12), dtype=np.float32)
    return Record({"stack": ["key"]}, np.arange(50) * 2, {"final": draws[0], "epoch-1": draws[1]})


def results(out):
    return json.loads(dgsweep("results", out, "--format", "json").stdout)


def study_of(out):
    return StoredSweep.open(out).part(None)


def start(*arguments, **options):
    """Starts the command in a process group of its own, as a shell does."""
    return subprocess.Popen(
        [sys.executable, "-m", "dgsweep", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A shell ignores Ctrl-C in its background jobs, and their children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )


def wait_until(condition, process=None):
    """Polls with no deadline. Fails if `process`, which should bring it about, ends first."""
    while not condition():
        assert process is None or process.poll() is None, process.stdout.read()
        time.sleep(0.02)


def finish(process, status=0):
    """Waits for a process from `start`, and returns its output."""
    output = process.communicate()[0]
    assert process.returncode == status, output
    return output


def predictions(out):
    """Every record's probabilities, to the bit."""
    store = Store(out)
    keys = (path.stem for path in (out / "records").glob("*.parquet"))
    return {key: store.read_record(key).probabilities["final"].tobytes() for key in keys}
