"""The cluster files that come with dgsweep."""

from pathlib import Path


def cluster_templates() -> Path:
    """Returns their folder, which a wheel has in this package and a checkout at its top."""
    here = Path(__file__).resolve().parent
    return here / "cluster" if (here / "cluster").is_dir() else here.parents[2] / "cluster"
