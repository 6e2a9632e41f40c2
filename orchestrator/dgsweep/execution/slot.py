"""A reused Tune actor that keeps one Ray Train run alive and feeds it stacks.

Starting a Train run costs more than most stages do. The Tune trial holds the CPUs and GPUs, and
its Train workers run on the same machine and reserve none. So Tune and the autoscaler see every
demand, trials of different sizes cannot deadlock, and a killed actor leaves nothing reserved.
"""

import os
import socket
import tempfile
import threading
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, cast

import ray
from ray import tune
from ray.train import RunConfig, ScalingConfig

from dgsweep import ray_internals
from dgsweep.execution.demand import Demand
from dgsweep.execution.messages import StackReport, StackTask
from dgsweep.execution.store_proxy import StoreAccess
from dgsweep.execution.worker import serve
from dgsweep.planning.stage_data import Shared

_TRAIN_ENVIRONMENT = {
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    # On a busy machine, workers can need more than the minute that Train gives them.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "600",
}
_SHUTDOWN_SECONDS = 5
_NOMINAL_SHARE = 0.0001


def _address_resource(node: str) -> str:
    """Names a resource of the node that no stack takes, as a Train worker must reserve one."""
    return next(f"node:{n['NodeManagerAddress']}" for n in ray.nodes() if n["NodeID"] == node)


class PersistentTrainer:
    """A Train run whose workers take tasks over a private Unix socket."""

    def __init__(self, demand: Demand, shared: Shared, access: StoreAccess) -> None:
        os.environ.update(_TRAIN_ENVIRONMENT)
        self._folder = tempfile.TemporaryDirectory(prefix="dgsweep-")
        self._error: Exception | None = None
        self._connections: list[Connection] = []
        self.workers = demand.workers
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(Path(self._folder.name, "tasks")))
        self._listener.listen()
        node = ray.get_runtime_context().get_node_id()
        trainer = ray_internals.trainer_class()(
            serve,
            train_loop_config={
                "shared": shared,
                "access": access,
                "folder": self._folder.name,
                "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", "") if demand.gpus else "",
            },
            scaling_config=ScalingConfig(  # type: ignore[call-arg]
                num_workers=self.workers,
                resources_per_worker={"CPU": 0, _address_resource(node): _NOMINAL_SHARE},
                label_selector={"ray.io/node-id": node},
            ),
            run_config=RunConfig(name="slot", storage_path=self._folder.name),
        )
        self._thread = threading.Thread(target=self._fit, args=(trainer,), daemon=True)
        self._thread.start()

    def send(self, task: StackTask) -> None:
        while len(self._connections) < self.workers:
            if wait([self._listener], timeout=0.5):
                self._connections.append(Connection(self._listener.accept()[0].detach()))
            elif not self._thread.is_alive():
                raise ConnectionError(f"Ray Train did not start: {self._error}")
        for connection in self._connections:
            connection.send(task)

    def receive(self) -> Any:
        """Returns the first worker's next message, or another's error. Raises if any has died."""
        return cast(Connection, wait(self._connections)[0]).recv()

    def close(self) -> None:
        self._listener.close()
        for connection in self._connections:
            connection.close()
        self._thread.join(_SHUTDOWN_SECONDS)
        self._folder.cleanup()

    def _fit(self, trainer: Any) -> None:
        try:
            trainer.fit()
        except Exception as error:
            self._error = error


class Slot(tune.Trainable):
    """Trains one stack for each Tune trial. A step ends with each message from the workers."""

    def setup(self, config: dict[str, Any], **inputs: Any) -> None:
        self._inputs = inputs
        self._trainer: PersistentTrainer | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._task: StackTask | None = new_config["task"]
        return True

    def step(self) -> dict[str, Any]:
        try:
            if self._task:
                demand = self._task.demand
                if self._trainer and self._trainer.workers != demand.workers:
                    self.cleanup()
                self._trainer = self._trainer or PersistentTrainer(demand, **self._inputs)
                self._trainer.send(self._task)
                self._task = None
            assert self._trainer
            message = self._trainer.receive()
        except (EOFError, OSError) as error:
            self.cleanup()
            return {"done": True, "lost": str(error) or "its process ended"}
        if isinstance(message, StackReport):
            # A GPU's fault lasts as long as its process, and the rest of a process group may
            # still be waiting for the worker that failed.
            if message.gpu_fault or (not message.done and self._trainer.workers > 1):
                self.cleanup()
            return {"done": True, "report": message}
        return dict(zip(("fraction", "seconds"), message, strict=True))

    def cleanup(self) -> None:
        if self._trainer:
            self._trainer.close()
        self._trainer = None
