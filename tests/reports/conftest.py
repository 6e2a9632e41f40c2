import pytest

from dgsweep.datasets import demo
from tests.helpers import run

AWKWARD = ("<script>", "=1+1", "a_b & 5%", "$x^2$ [y]")


@pytest.fixture(scope="session")
def awkward_store(tmp_path_factory, tiny_model):
    """A real sweep with something for every figure, on domains whose names look like code."""
    folder = tmp_path_factory.mktemp("awkward")
    encoder = {"name": "encoder", "model": tiny_model(), "train": {"max_tokens": 24, "epochs": 1}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "_TOPICS", dict(zip(AWKWARD, demo._TOPICS.values(), strict=True)))
        run(
            folder,
            architectures=[{"name": "alstm", "hidden": 4, "attention": 3}, encoder],
            methods=["erm", "causal", {"name": "ewc", "strength": [1, 100]}],
            targets=list(AWKWARD[:2]),
            sources=list(AWKWARD[2:]),
            orderings="all",
            seeds=2,
        )
    return folder / "out"
