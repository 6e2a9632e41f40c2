import json
from pathlib import Path

import pytest

from dgsweep.launch.refusals import Refusals

_LINE = (
    "2027-01-01 10:00:00,000\tINFO node_provider.py:478 -- Failed to launch 1 nodes of type {}:"
    " Node Launch Exception (InsufficientInstanceCapacity): None left.\n"
)


@pytest.fixture
def refusals():
    types = {name: {"max_workers": 4} for name in ("a", "b")} | {"head": {}}
    Path("config").write_text(json.dumps({"head_node_type": "head", "available_node_types": types}))
    return Refusals(Path("config"), Path("log"))


def limits_after(refusals, refused, **counts):
    with Path("log").open("a") as log:
        log.writelines(map(_LINE.format, refused))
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
