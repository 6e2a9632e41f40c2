"""dgsweep from a script or a notebook. Each function imports what it needs when it is called."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow
    from rich.console import Console

    from dgsweep.analysis.stored_sweep import StoredSweep
    from dgsweep.serving.classifier import Classifier

Location = str | PathLike[str]


def run(
    sweep: Location | Mapping[str, Any],
    out: Location | None = None,
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
    in_process: bool = False,
) -> "pyarrow.Table":
    """Trains what the store lacks of a sweep file, preset or mapping, and returns `results`."""
    from dgsweep.analysis.results import results_table
    from dgsweep.running import open_sweep, run_and_publish

    with _as_a_guest(computes=in_process):
        programme, store = open_sweep(sweep, overrides, out)
        contents = run_and_publish(programme, store, _console(), address, in_process)
    return results_table(*contents.studies)


def results(out: Location, *, sweep: str | None = None) -> "pyarrow.Table":
    """One row per trial of the sweep in a store, as `dgsweep results` prints them."""
    from dgsweep.analysis.results import results_table

    return results_table(*_contents(out, sweep).studies)


def report(out: Location, format: str = "markdown", *, sweep: str | None = None) -> str:
    """The report as markdown, html, latex or csv."""
    from dgsweep.errors import choose
    from dgsweep.reports.documents import FILE_NAMES, Documents

    return Documents(_contents(out, sweep).report()).text(choose("format", format, FILE_NAMES, ()))


def export(
    out: Location,
    to: Location,
    *,
    method: str | None = None,
    architecture: str | None = None,
    target: str | None = None,
    part: str | None = None,
    sweep: str | None = None,
    overrides: Sequence[str] = (),
) -> None:
    """Trains the best method, or the one named, on all domains, and saves it in a new folder."""
    with _as_a_guest():
        from dgsweep.serving.export import export_model

        study = _contents(out, sweep).part(part)
        export_model(study, Path(to), _console(), method, architecture, target, overrides)


def load(folder: Location, *, trust_code: bool = False) -> "Classifier":
    """An exported model, with `labels`, `predict(texts)` and `probabilities(texts)`."""
    with _as_a_guest():
        from dgsweep.serving.classifier import Classifier

        return Classifier(folder, trust_code)


@contextmanager
def _as_a_guest(computes: bool = True) -> Iterator[None]:
    from dgsweep.execution.guest import keeping_settings, keeping_torch

    with keeping_settings(), keeping_torch(computes):
        yield


def _contents(out: Location, sweep: str | None) -> "StoredSweep":
    """Opens the store's latest sweep, or the earlier one that is named."""
    from dgsweep.analysis.stored_sweep import StoredSweep

    return StoredSweep.open(out, [sweep] if sweep else [])


def _console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, highlight=False, markup=False, emoji=False, force_jupyter=False)
