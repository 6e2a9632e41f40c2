import json
import logging
from pathlib import Path
from unittest import mock

import pytest
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.v2.instance_manager import node_provider

from dgsweep.launch.refusals import Refusals


def refuse(node_type):
    """Has Ray's own autoscaler log that the cloud refused a machine of this type."""
    cloud, reader = mock.Mock(), mock.Mock()
    refusal = NodeLaunchException("InsufficientInstanceCapacity", "None left.", None)
    cloud.create_node_with_resources_and_labels.side_effect = refusal
    config = reader.get_cached_autoscaling_config()
    config.get_cloud_node_config.return_value = config.get_config.return_value = {}
    node_provider.NodeProviderAdapter(cloud, reader)._launch_nodes_by_type(node_type, 1, "request")


@pytest.fixture
def refusals(caplog):
    caplog.set_level(logging.INFO, node_provider.logger.name)
    log = logging.FileHandler("log")
    node_provider.logger.addHandler(log)
    types = {name: {"max_workers": 4} for name in ("a", "b")} | {"head": {}}
    Path("config").write_text(json.dumps({"head_node_type": "head", "available_node_types": types}))
    yield Refusals(Path("config"), Path("log"))
    node_provider.logger.removeHandler(log)
    log.close()


def limits_after(refusals, refused, **counts):
    for node_type in refused:
        refuse(node_type)
    refusals.steer(counts)
    types = json.loads(Path("config").read_text())["available_node_types"]
    return types["a"]["max_workers"], types["b"]["max_workers"]


def test_a_refused_type_keeps_its_machines_and_gets_no_more_until_all_are_refused(refusals):
    assert limits_after(refusals, "a", a=1) == (1, 4)
    assert refusals.describe() == "a (InsufficientInstanceCapacity): None left"
    assert limits_after(refusals, "b", a=1) == (4, 4)
    assert limits_after(refusals, "") == (4, 4)


def test_a_refused_type_is_tried_again_later(refusals, monkeypatch):
    assert limits_after(refusals, "a") == (0, 4)
    monkeypatch.setattr("dgsweep.launch.refusals.time.monotonic", lambda: float("inf"))
    assert limits_after(refusals, "") == (4, 4)
