"""Lets workers on other machines use a store in a folder of the driver's."""

from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dgsweep.store.backend import Files
from dgsweep.store.retries import RetryingFiles
from dgsweep.store.store import Store


class _Proxy:
    def __init__(self, files: Files) -> None:
        self._files = files

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._files, method)(*arguments)
        except OSError as error:
            return error


@dataclass(frozen=True)
class _ProxiedFiles(Files):
    proxy: Any

    def read(self, path: str) -> bytes | None:
        return self._call("read", path)

    def write(self, path: str, data: bytes | memoryview) -> None:
        self._call("write", path, bytes(data))

    def list(self, folder: str) -> set[str]:
        return self._call("list", folder)

    def delete(self, path: str) -> None:
        self._call("delete", path)

    def _call(self, *request: Any) -> Any:
        try:
            answer = ray.get(self.proxy.call.remote(*request))
        except ray.exceptions.RayError as error:
            raise OSError(
                f"the driver's machine does not answer ({type(error).__name__})"
            ) from error
        if isinstance(answer, OSError):
            raise answer
        return answer


class StoreAccess:
    """How a worker reaches the store, so that no result stays on a worker's machine."""

    def __init__(self, store: Store, several_machines: bool) -> None:
        self._location, self._files = store.location, store.files
        self._home, self._proxy = ray.get_runtime_context().get_node_id(), None
        if several_machines and store.folder:
            here = NodeAffinitySchedulingStrategy(self._home, soft=False)
            proxy = ray.remote(_Proxy).options(
                num_cpus=0, max_restarts=-1, max_concurrency=16, scheduling_strategy=here
            )
            self._proxy = proxy.remote(store.files)

    def open(self) -> Store:
        is_away = self._proxy and ray.get_runtime_context().get_node_id() != self._home
        return Store(
            self._location, RetryingFiles(_ProxiedFiles(self._proxy) if is_away else self._files)
        )
