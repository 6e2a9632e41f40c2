"""What dgsweep assumes of Ray's private parts, checked against the installed Ray."""

import inspect
import re

import pytest

from dgsweep import ray_internals
from dgsweep.errors import DgsweepError
from tests.helpers import dgsweep, sweep_file

CALLBACKS = "ray.train.v2._internal.callbacks"


@pytest.mark.parametrize(
    "name",
    [
        "ray._private.node.Node.start_api_server",
        "ray._private.ray_constants.ENABLE_RAY_CLUSTER",
        "ray._private.utils.set_sigterm_handler",
        "ray._private.worker.print_to_stdstream",
        "ray._raylet.AuthenticationTokenLoader",
    ],
)
def test_a_missing_name_stops_a_run_before_ray_starts(tmp_path, monkeypatch, name):
    monkeypatch.delattr(name)
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    said = dgsweep("run", sweep_file(tmp_path), "--out", tmp_path / "out", status=1).stderr
    assert f"Error: dgsweep needs {name}" in said
    assert f"tested with Ray {ray_internals.TESTED_VERSION}" in said


@pytest.mark.parametrize(
    "name",
    [
        "ray.train.v2.api.data_parallel_trainer.DataParallelTrainer._create_default_callbacks",
        f"{CALLBACKS}.datasets.DatasetsCallback.before_init_train_context",
        f"{CALLBACKS}.placement_group_callback.PlacementGroupCleanerCallback",
    ],
)
def test_a_missing_part_of_ray_train_is_named(monkeypatch, name):
    owner, _, attribute = name.rpartition(".")
    # A base class may define the method too.
    for holder in getattr(ray_internals.find(owner), "__mro__", [ray_internals.find(owner)]):
        if attribute in vars(holder):
            monkeypatch.delattr(holder, attribute)
    with pytest.raises(DgsweepError, match=re.escape(name)):
        ray_internals.trainer_class()


@pytest.mark.parametrize(
    ("user", "use"),
    [
        ("ray._private.node.Node.start_head_processes", "self.start_api_server("),
        ("ray._private.services.get_node_ip_address", "ray_constants.ENABLE_RAY_CLUSTER"),
        ("ray._private.worker.init", "ray._private.utils.set_sigterm_handler("),
        ("ray._private.worker.init", 'kwargs.pop("_memory"'),
        ("ray._private.worker.listen_error_messages", "print_to_stdstream("),
        ("ray._private.utils.get_ray_address_file", ray_internals.ADDRESS_FILE),
        ("ray._private.runtime_env.constants", ray_internals.JOB_CONFIG_VARIABLE),
        ("ray.autoscaler._private.commands", ray_internals.BOOTSTRAP_CONFIG),
        ("ray.autoscaler._private.updater", '"New status: {}", cf.bold(STATUS_UPDATE_FAILED)'),
        ("ray.autoscaler.tags", 'STATUS_UPDATE_FAILED = "update-failed"'),
    ],
)
def test_ray_still_uses_what_is_patched_or_read(user, use):
    assert use in inspect.getsource(ray_internals.find(user))


def test_the_refusal_of_a_head_is_read_as_ray_words_it():
    from ray.autoscaler.node_launch_exception import NodeLaunchException

    refusal = NodeLaunchException("VcpuLimitExceeded", "Ask for more.", None)
    found = ray_internals.HEAD_REFUSED.search(str(refusal))
    assert found.groups() == ("VcpuLimitExceeded", "Ask for more.")
