"""Runs a function once per case: as Ray Tune trials on reused actors, or in this process."""

import json
import sys
import tempfile
from pathlib import Path

import torch

from dgsweep.execution.cluster import connected
from dgsweep.execution.machines import allotted_cpus
from dgsweep.files import write_whole

# As dgsweep gives its word-level stacks.
_GPU_SHARE = 0.25


def slots(in_process):
    gpus = torch.cuda.device_count()
    return 1 if in_process else min(allotted_cpus(), int(gpus / _GPU_SHARE) or allotted_cpus())


def run_each(function, tasks, corpus, in_process):
    """`tasks` maps the file that a result goes to, to its case and any further arguments."""
    tasks = {str(path): task for path, task in tasks.items() if not path.exists()}

    def trial(config, corpus, tasks):
        case, *others = tasks[config["path"]]
        result = function(case, corpus, *others)
        write_whole(Path(config["path"]), json.dumps(result).encode())
        return {"done": True}

    if in_process or not tasks:
        for path in tasks:
            trial({"path": path}, corpus, tasks)
        return
    say = lambda text: print(text, file=sys.stderr)  # noqa: E731
    with connected("local", say), tempfile.TemporaryDirectory() as scratch:
        from ray import tune

        resources = {"cpu": 1, "gpu": _GPU_SHARE if torch.cuda.is_available() else 0}
        results = tune.Tuner(
            tune.with_resources(tune.with_parameters(trial, corpus=corpus, tasks=tasks), resources),
            param_space={"path": tune.grid_search(list(tasks))},
            tune_config=tune.TuneConfig(
                reuse_actors=True,
                max_concurrent_trials=slots(in_process),
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0),
        ).fit()
        if results.errors:
            raise results.errors[0]
