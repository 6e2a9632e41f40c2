"""The files that `dgsweep init` writes."""

from collections.abc import Iterator
from pathlib import Path

_SWEEP = """\
# `dgsweep plan sweep.yaml` shows what this would train, and `dgsweep run sweep.yaml` trains it.
data: demo                # synthetic reviews; or amazon, amazon-unseen, amazon-full, diverse
targets: all              # each domain is left out in turn; or a list, such as [kitchen, books]
architectures: [cnn]      # also lstm, alstm, te, {name: encoder, model: A_HUGGING_FACE_MODEL}
methods:
  - combined              # all the source domains at once
  - init                  # one after another
  - {name: ewc, strength: [10, 1000]}     # a list is searched
orderings: {sample: 2}    # of the source domains; or all
seeds: 3
train: {epochs: 5}
"""


def cluster_templates() -> Path:
    """A wheel holds the folder in this package, and a checkout at its top."""
    here = Path(__file__).resolve().parent
    return here / "cluster" if (here / "cluster").is_dir() else here.parents[2] / "cluster"


def write_templates(folder: Path) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it was written: one that exists is left as it is."""
    contents = {folder / "sweep.yaml": _SWEEP.encode()}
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
