"""Everything that dgsweep uses of Ray beyond its public API: names, files and log wording.

Check this module first when moving to a new Ray. Each use says why no public API will do.
Ray reads some settings when it is first imported, so nothing here imports it at the top.
"""

import pkgutil
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import metadata
from typing import Any

from dgsweep.errors import DgsweepError

TESTED_VERSION = "2.61"

# The cluster launcher leaves the cluster's config, with resources filled in, in the head's home.
BOOTSTRAP_CONFIG = "ray_bootstrap_config.yaml"
# These two are in Ray's temporary folder.
ADDRESS_FILE = "ray_current_cluster"
AUTOSCALER_LOG = "session_latest/logs/monitor.log"
# Despite its name, "0" puts every listener on 127.0.0.1 on Linux too.
LISTEN_BEYOND_LOOPBACK = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
# It holds what a job was submitted with, as JSON.
JOB_CONFIG_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"

# AWS's reason for refusing a machine reaches only the logs: the autoscaler's for a worker (with
# its node type), and that of `ray up` for the head.
WORKER_REFUSED = re.compile(
    r"Failed to launch \d+ nodes of type (\S+): (?:Node Launch Exception )?(.+)"
)
HEAD_REFUSED = re.compile(r"Node Launch Exception \(([\w.]+)\): (.*)")
SETUP_FAILED = re.compile(r".*New status: update-failed")


def find(name: str) -> Any:
    """Returns the object with this dotted name. Raises DgsweepError if this Ray has none."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise _missing(name) from error


def _missing(name: str) -> DgsweepError:
    return DgsweepError(
        f"dgsweep needs {name}, which Ray {metadata.version('ray')} does not have. It is tested"
        f" with Ray {TESTED_VERSION}: pip install 'ray=={TESTED_VERSION}.*'"
    )


@contextmanager
def _replaced(name: str, value: object) -> Iterator[None]:
    original, (owner, _, attribute) = find(name), name.rpartition(".")
    setattr(find(owner), attribute, value)
    try:
        yield
    finally:
        setattr(find(owner), attribute, original)


def _do_nothing(*_: object, **__: object) -> None:
    pass


@contextmanager
def patched() -> Iterator[None]:
    """Turns off what no setting of Ray's turns off. Call `ray.init` inside this block."""
    # Ray keeps what it first read, which may predate this run's token and its loopback setting.
    loader = "ray._raylet.AuthenticationTokenLoader"
    find(f"{loader}.reset_cache")(find(f"{loader}.instance")())
    constants = "ray._private.ray_constants"
    by_default = not find(f"{constants}.IS_WINDOWS_OR_OSX")
    is_open = find(f"{constants}.env_bool")(LISTEN_BEYOND_LOOPBACK, by_default)
    with _replaced(f"{constants}.ENABLE_RAY_CLUSTER", is_open), ExitStack() as patches:
        for name in (
            # Even without a dashboard, this server asks the cloud metadata addresses where it is.
            "ray._private.node.Node.start_api_server",
            # What a signal does is for the command, or the script that calls the API, to say.
            "ray._private.utils.set_sigterm_handler",
            # It prints pages about each lost node or worker, whatever log_to_driver says.
            "ray._private.worker.print_to_stdstream",
        ):
            patches.enter_context(_replaced(name, _do_nothing))
        yield


def memory_option(size: int) -> dict[str, int]:
    """Returns the argument of `ray.init` that sets the memory which tasks may reserve."""
    return {"_memory": size}


def trainer_class() -> Any:
    """Returns Ray Train's DataParallelTrainer, less two helper processes that no setting stops.

    One would serve Ray Data, and the other clean up after workers, which here reserve nothing.
    They take a quarter of a slot's start-up. The public TorchTrainer will not do either: it opens
    torch's rendezvous port on every interface, even for one worker.
    """
    base = "ray.train.v2.api.data_parallel_trainer.DataParallelTrainer"
    callbacks = "ray.train.v2._internal.callbacks"
    defaults = find(f"{base}._create_default_callbacks")
    cleaner = find(f"{callbacks}.placement_group_callback.PlacementGroupCleanerCallback")
    datasets = find(f"{callbacks}.datasets.DatasetsCallback")
    find(f"{callbacks}.datasets.DatasetsCallback.before_init_train_context")

    class LeanTrainer(find(base)):  # type: ignore[misc]
        def _create_default_callbacks(self) -> list[Any]:
            kept = [each for each in defaults(self) if not isinstance(each, cleaner)]
            for callback in kept:
                if isinstance(callback, datasets):
                    callback.before_init_train_context = _no_datasets
            return kept

    return LeanTrainer


def _no_datasets(workers: list[Any]) -> dict[str, list[None]]:
    return {"dataset_shard_provider": [None] * len(workers)}


def cluster_status(address: str) -> Any:
    """Returns the autoscaler's view of the nodes and of the demand, which no public API gives."""
    return find("ray.autoscaler.v2.sdk.get_cluster_status")(address, timeout=10)


def command_module() -> str:
    """Returns the module behind the `ray` command, which need not be on the user's PATH."""
    return metadata.distribution("ray").entry_points["ray"].module


def cluster_schema() -> str:
    """Returns the JSON schema of cluster files, without importing Ray."""
    name = "ray/autoscaler/ray-schema.json"
    try:
        return metadata.distribution("ray").locate_file(name).read_text()
    except FileNotFoundError as error:
        raise _missing(name) from error
