import functools
import os

import pytest
from hypothesis import settings

# No test reaches the hub: those that need a real model use the cache, which `make models` fills.
os.environ["HF_HUB_OFFLINE"] = "1"
# The tests' tensors are tiny, and a second thread only spins while another test has its core.
os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """No test reads the user's cache or mirror, or reaches the user's Ray or W&B."""
    os.environ["DGSWEEP_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["RAY_ADDRESS"] = "local"
    for name in (
        "DGSWEEP_DATA_MIRROR",
        *(name for name in os.environ if name.startswith("WANDB_")),
    ):
        os.environ.pop(name, None)
    os.environ["WANDB_MODE"] = "disabled"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of a tiny model of the kind asked for."""
    from tests.tiny_models import save_model

    return functools.cache(lambda kind="bert": save_model(tmp_path_factory.mktemp(kind), kind))
