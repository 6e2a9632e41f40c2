"""The function that Ray Train workers run: it trains stacks until its slot hangs up."""

import contextlib
import os
from dataclasses import replace
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

import ray

from dgsweep.datasets.inputs import ROWS
from dgsweep.execution.messages import Order, StackReport

_NO_STORE = (
    "a worker's machine cannot see {folder}; on several machines, --out must be a shared folder"
)


def serve(config: dict[str, Any]) -> None:
    # The slot holds the GPUs. This must precede torch, which only the workers import.
    os.environ["CUDA_VISIBLE_DEVICES"] = config["gpus"]
    import torch

    from dgsweep.execution.train import StackTrainer
    from dgsweep_trainers.runtime import default_device, tune_process

    shared, store = config["shared"], config["store"]
    with (
        Client(str(Path(config["folder"], "orders"))) as slot,
        contextlib.suppress(EOFError, ConnectionError),
    ):
        while True:
            order: Order = slot.recv()
            if not store.exists():
                cause = _NO_STORE.format(folder=store.folder)
                slot.send(StackReport(failed=dict.fromkeys(order.stack.keys, cause)))
                continue
            tune_process(order.demand.cpus)
            names = (ROWS, *order.stack.stages[0].recipe.tables)
            tables = {name: ray.get(shared.tables[name]) for name in names}
            device = default_device() if order.demand.gpus else torch.device("cpu")
            trainer = StackTrainer(replace(shared, tables=tables), store, device)
            slot.send(trainer.train(order.stack, lambda *progress: slot.send(progress)))
