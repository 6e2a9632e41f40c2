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
        _joined_team(config["folder"]) as team,
        Client(str(Path(config["folder"], "orders"))) as slot,
        contextlib.suppress(EOFError, ConnectionError),
    ):
        store = config["access"].open()
        while True:
            report = _train(slot.recv(), config["shared"], store, team, slot)
            if team.rank == 0 or report.traceback:
                slot.send(report)


def _train(
    order: Order, shared: Shared, store: Store, team: "Team", slot: Connection
) -> StackReport:
    import torch

    from dgsweep.execution.train import StackTrainer
    from dgsweep_trainers.runtime import default_device, tune_process

    tune_process(order.demand.cpus)
    names = (ROWS, *order.stack.stages[0].recipe.tables)
    shared = replace(shared, tables={name: ray.get(shared.tables[name]) for name in names})
    device = default_device() if order.demand.gpus else torch.device("cpu")
    trainer = StackTrainer(shared, store, device, order.checkpoint_seconds, team)
    return trainer.train(order.stack, lambda *progress: None if team.rank else slot.send(progress))


@contextlib.contextmanager
def _joined_team(folder: str) -> Iterator["Team"]:
    """The workers share a machine, so they meet in a file and talk over loopback."""
    import torch
    import torch.distributed as dist

    from dgsweep_trainers.team import Team

    context = ray.train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size())
    if team.size == 1:
        yield team
        return
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[name] = "lo" if sys.platform == "linux" else "lo0"
    if on_gpu := torch.cuda.is_available():
        torch.cuda.set_device(team.rank)
    meeting = Path(folder, "team").as_uri()
    dist.init_process_group(
        "nccl" if on_gpu else "gloo", meeting, rank=team.rank, world_size=team.size
    )
    try:
        yield team
    finally:
        dist.destroy_process_group()
