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
from dgsweep.execution.messages import Order, StackReport
from dgsweep.planning.stage_data import Shared
from dgsweep.store.store import Store

if TYPE_CHECKING:
    from dgsweep_trainers.devices.process_group import ProcessGroup


def serve(config: dict[str, Any]) -> None:
    # The slot holds the GPUs. This must precede torch, which only the workers import.
    os.environ["CUDA_VISIBLE_DEVICES"] = config["gpus"]
    with (
        Client(str(Path(config["folder"], "orders"))) as slot,
        contextlib.suppress(EOFError, ConnectionError),
    ):
        from dgsweep.execution.gpus import GpuError

        try:
            with _joined_process_group(
                config["folder"], on_gpu=bool(config["gpus"])
            ) as process_group:
                store = config["access"].open()
                while True:
                    report = _train(slot.recv(), config["shared"], store, process_group, slot)
                    if process_group.rank == 0 or report.traceback:
                        slot.send(report)
        except GpuError as error:
            slot.recv()
            slot.send(StackReport(refusal=str(error)))


def _train(
    order: Order, shared: Shared, store: Store, process_group: "ProcessGroup", slot: Connection
) -> StackReport:
    from dgsweep.execution.train import StackTrainer
    from dgsweep_trainers.devices.runtime import tune_process

    tune_process(order.demand.threads)
    names = (ROWS, *order.stack.stages[0].recipe.tables)
    shared = replace(shared, tables={name: ray.get(shared.tables[name]) for name in names})
    trainer = StackTrainer(shared, store, order.demand, order.checkpoint_seconds, process_group)
    return trainer.train(
        order.stack, lambda *progress: None if process_group.rank else slot.send(progress)
    )


@contextlib.contextmanager
def _joined_process_group(folder: str, on_gpu: bool) -> Iterator["ProcessGroup"]:
    """The workers share a machine, so they meet in a file and talk over loopback."""
    import torch.distributed as dist

    from dgsweep.execution.gpus import take_gpu
    from dgsweep_trainers.devices.process_group import ProcessGroup

    context = ray.train.get_context()
    process_group = ProcessGroup(context.get_world_rank(), context.get_world_size())
    if on_gpu:
        take_gpu(process_group.rank)
    if process_group.size == 1:
        yield process_group
        return
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[name] = "lo" if sys.platform == "linux" else "lo0"
    meeting = Path(folder, "team").as_uri()
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        meeting,
        rank=process_group.rank,
        world_size=process_group.size,
    )
    try:
        yield process_group
    finally:
        dist.destroy_process_group()
