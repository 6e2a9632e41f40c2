"""Writes the files of `dgsweep init`, and replaces none."""

from collections.abc import Iterator
from pathlib import Path

from dgsweep.launch.templates import cluster_templates

SWEEP_FILE = "sweep.yaml"


def write_templates(folder: Path, sweep: str) -> Iterator[tuple[Path, bool]]:
    """Yields each file, and whether it was written. One that exists is left as it is."""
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
