"""The environment in which Ray starts on a machine."""

import os
import subprocess
from importlib import metadata
from pathlib import Path

import pytest

from dgsweep.launch.cluster_file import read_cluster_file
from dgsweep.launch.nodes import Nodes
from dgsweep.launch.ray_up import with_bundle
from tests.launch.pretend import cluster_file


def shell(script, **variables):
    environment = {"HOME": os.environ["HOME"], "PATH": os.defpath} | variables
    return subprocess.check_output(["bash", "-c", script], env=environment, text=True)


def commands(key, line):
    cluster = read_cluster_file(str(cluster_file("aws.yaml", lambda c: c.update({key: [line]}))))
    nodes = Nodes(cluster.name, cluster.settings.environment)
    Path.home().joinpath(nodes.home, "shared").mkdir(parents=True)
    Path.home().joinpath(nodes.home, "shared/keys.sh").touch()
    return with_bundle(cluster.config, nodes, Path())[key][-1]


@pytest.mark.parametrize(
    ("torch_has_cuda", "kept"), [(True, "efa:driver"), (False, "toolkit:efa:cudnn:driver")]
)
def test_an_images_cuda_libraries_do_not_shadow_those_of_torch(torch_has_cuda, kept):
    libraries = ["toolkit/libcublas.so.12", "efa/libfabric.so.1", "cudnn/libcudnn.so.9"]
    libraries += ["driver/libcuda.so.1", "driver/libnccl.so.2"]
    if torch_has_cuda:
        libraries.append("home/.dgsweep/venv/lib/python3.11/site-packages/nvidia/cudnn/lib/a.so")
    for library in map(Path, libraries):
        library.parent.mkdir(parents=True, exist_ok=True)
        library.touch()
    show = 'rmdir "$RAY_TMPDIR"; echo "$LD_LIBRARY_PATH ${OMP_NUM_THREADS:-all}"'
    given = {"LD_LIBRARY_PATH": "toolkit:efa:cudnn:driver", "OMP_NUM_THREADS": "1"}
    assert shell(commands("worker_start_ray_commands", show), **given) == f"{kept} all\n"


@pytest.mark.parametrize(
    ("here", "there", "backend"),
    [("2.13.0+cu126", "2.13.0+cu126", "cu126"), ("2.13.0+cpu", "2.13.0", "")],
)
def test_a_gpu_build_of_torch_travels_and_a_cpu_build_does_not(here, there, backend, monkeypatch):
    version = metadata.version
    monkeypatch.setattr(
        metadata, "version", lambda name: here if name == "torch" else version(name)
    )
    show = 'echo "$DGSWEEP_PACKAGES"; echo "$UV_TORCH_BACKEND"'
    packages, chosen = shell(commands("setup_commands", show)).splitlines()
    assert (f"torch=={there}" in packages.split(), chosen) == (True, backend)
