import re
import runpy
from pathlib import Path

import pytest
import torch

import dgsweep_trainers
from dgsweep_trainers.devices import torch_private
from dgsweep_trainers.sequential.settings import Init
from tests.trainers.toys import on_device, toy_job, train


def test_a_missing_name_is_reported_with_the_tested_versions(monkeypatch):
    monkeypatch.delattr(torch, "_foreach_zero_")
    with pytest.raises(RuntimeError, match=r"`_foreach_zero_`.*2\.11 on a GPU.*2\.13 on CPUs"):
        train(toy_job("cnn", [Init()]))


def test_a_name_that_only_a_gpu_needs_does_not_stop_a_cpu(monkeypatch):
    class WithoutFlash:
        def __getattr__(self, name, aten=torch.ops.aten):
            return getattr(aten, "absent" if name == "_flash_attention_forward" else name)

    monkeypatch.setattr(torch.ops, "aten", WithoutFlash())
    with pytest.raises(RuntimeError, match="_flash_attention_forward"):
        torch_private.flash_attention()
    runpy.run_path(torch_private.__file__)
    assert train(on_device(toy_job("te", [Init()]), "cpu"))[0].error is None


def test_no_other_module_uses_a_private_name():
    private = re.compile(r"\btorch(\.\w+)*\.(_[a-z]|ops\b|lstm\b)|\._(buffers|non_persistent)")
    files = Path(dgsweep_trainers.__file__).parent.rglob("*.py")
    assert {path.name for path in files if private.search(path.read_text())} <= {"torch_private.py"}
