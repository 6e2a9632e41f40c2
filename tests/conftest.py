import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """No test reads the user's cache or mirror, or joins the user's Ray."""
    os.environ["DGSWEEP_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["RAY_ADDRESS"] = "local"
    os.environ.pop("DGSWEEP_DATA_MIRROR", None)
