"""The function that Ray Train workers run: it trains stacks until its slot hangs up."""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
import ray.train

from dgsweep.datasets.inputs import ROWS
from dgsweep.execution.messages import StackReport, StackTask
from dgsweep.planning.stage_data import Shared
from dgsweep.store.store import Store

if TYPE_CHECKING:
    from dgsweep_trainers.devices.process_group import ProcessGroup


def serve(config: dict[str, Any]) -> None:
    # The slot holds the GPUs. This must precede torch, which only the workers import.
    os.environ["CUDA_VISIBLE_DEVICES"] = config["gpus"]
    with (
        Client(str(Path(config["folder"], "tasks"))) as slot,
        contextlib.suppress(EOFError, ConnectionError),
    ):
        from dgsweep.execution.gpus import GpuError

        try:
            with _joined_process_group(config["folder"], on_gpu=bool(config["gpus"])) as group:
                store = config["access"].open()
                while True:
                    report = _train(slot.recv(), config["shared"], store, group, slot)
                    if group.rank == 0 or report.traceback:
                        slot.send(report)
        except GpuError as error:
            slot.recv()
            slot.send(StackReport(refusal=str(error)))


def _train(
    task: StackTask, shared: Shared, store: Store, group: "ProcessGroup", slot: Connection
) -> StackReport:
    from dgsweep.execution.train import StackTrainer
    from dgsweep_trainers.devices.runtime import tune_process

    tune_process(task.demand.threads)
    names = (ROWS, *task.stack.stages[0].recipe.tables)
    shared = replace(shared, tables={name: ray.get(shared.tables[name]) for name in names})
    trainer = StackTrainer(shared, store, task.demand, task.checkpoint_seconds, group)
    return trainer.train(task.stack, lambda *progress: None if group.rank else slot.send(progress))


@contextlib.contextmanager
def _joined_process_group(folder: str, on_gpu: bool) -> Iterator["ProcessGroup"]:
    """Joins the slot's other workers. They share a machine, so a file and loopback suffice."""
    import torch.distributed as dist

    from dgsweep.execution.gpus import take_gpu
    from dgsweep_trainers.devices.process_group import ProcessGroup

    context = ray.train.get_context()
    group = ProcessGroup(context.get_world_rank(), context.get_world_size())
    if on_gpu:
        take_gpu(group.rank)
    if group.size == 1:
        yield group
        return
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[name] = "lo" if sys.platform == "linux" else "lo0"
    rendezvous = Path(folder, "rendezvous").as_uri()
    backend = "nccl" if on_gpu else "gloo"
    dist.init_process_group(backend, rendezvous, rank=group.rank, world_size=group.size)
    try:
        yield group
    finally:
        dist.destroy_process_group()
