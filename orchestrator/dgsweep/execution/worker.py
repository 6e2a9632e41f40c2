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
from dgsweep.store.store import Store
from dgsweep.sweeps.stage_data import Shared

if TYPE_CHECKING:
    from dgsweep_trainers.team import Team


def serve(config: dict[str, Any]) -> None:
    # The slot holds the GPUs. This must precede torch, which only the workers import.
    os.environ["CUDA_VISIBLE_DEVICES"] = config["gpus"]
    with (
        Client(str(Path(config["folder"], "orders"))) as slot,
        contextlib.suppress(EOFError, ConnectionError),
    ):
        from dgsweep.execution.gpus import GpuError

        try:
            with _joined_team(config["folder"], on_gpu=bool(config["gpus"])) as team:
                store = config["access"].open()
                while True:
                    report = _train(slot.recv(), config["shared"], store, team, slot)
                    if team.rank == 0 or report.traceback:
                        slot.send(report)
        except GpuError as error:
            slot.recv()
            slot.send(StackReport(refusal=str(error)))


def _train(
    order: Order, shared: Shared, store: Store, team: "Team", slot: Connection
) -> StackReport:
    from dgsweep.execution.train import StackTrainer
    from dgsweep_trainers.runtime import tune_process

    tune_process(order.demand.threads)
    names = (ROWS, *order.stack.stages[0].recipe.tables)
    shared = replace(shared, tables={name: ray.get(shared.tables[name]) for name in names})
    trainer = StackTrainer(shared, store, order.demand, order.checkpoint_seconds, team)
    return trainer.train(order.stack, lambda *progress: None if team.rank else slot.send(progress))


@contextlib.contextmanager
def _joined_team(folder: str, on_gpu: bool) -> Iterator["Team"]:
    """The workers share a machine, so they meet in a file and talk over loopback."""
    import torch.distributed as dist

    from dgsweep.execution.gpus import take_gpu
    from dgsweep_trainers.team import Team

    context = ray.train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size())
    if on_gpu:
        take_gpu(team.rank)
    if team.size == 1:
        yield team
        return
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[name] = "lo" if sys.platform == "linux" else "lo0"
    meeting = Path(folder, "team").as_uri()
    dist.init_process_group(
        "nccl" if on_gpu else "gloo", meeting, rank=team.rank, world_size=team.size
    )
    try:
        yield team
    finally:
        dist.destroy_process_group()
