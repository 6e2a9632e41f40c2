"""The files that `dgsweep init` writes."""

from collections.abc import Iterator
from pathlib import Path

SWEEP_FILE = "sweep.yaml"


def cluster_templates() -> Path:
    """A wheel holds the folder in this package, and a checkout at its top."""
    here = Path(__file__).resolve().parent
    return here / "cluster" if (here / "cluster").is_dir() else here.parents[2] / "cluster"


def write_templates(folder: Path, sweep: str) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it was written: one that exists is left as it is."""
    contents = {folder / SWEEP_FILE: sweep.encode()}
    for template in sorted(cluster_templates().iterdir()):
        contents[folder / "cluster" / template.name] = template.read_bytes()
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("xb") as file:
                file.write(content)
        except FileExistsError:
            yield path, False
        else:
            yield path, True
