"""From a store to a folder that holds the winning model."""

import itertools
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from rich.console import Console
from safetensors import SafetensorError

from dgsweep.analysis.study import Study
from dgsweep.errors import DgsweepError, InputError
from dgsweep.files import naming_errors, partial_path, remove_abandoned
from dgsweep.serving.card import model_card
from dgsweep.serving.classifier import Classifier
from dgsweep.serving.folder import CARD, METADATA
from dgsweep.serving.saving import save_model
from dgsweep.serving.scored import check_as_scored, sweep_to_export
from dgsweep.serving.training import Trained, train_on_all
from dgsweep.serving.winner import Winner, choose_winner
from dgsweep.sweeps.candidates import Candidate
from dgsweep.sweeps.sweep import Sweep
from dgsweep.wording import printable
from dgsweep_trainers.plugin_files import plugins_of
from dgsweep_trainers.plugin_imports import is_installed
from dgsweep_trainers.settings import OWN

_TOLERANCE = 1e-3


def export_model(
    study: Study,
    to: Path,
    console: Console,
    method: str | None = None,
    architecture: str | None = None,
    target: str | None = None,
    overrides: Sequence[str] = (),
) -> None:
    _check_free(to)
    winner = choose_winner(study, method, architecture, can_adapt=bool(target))
    sweep, candidate = sweep_to_export(winner, list(overrides))
    inputs = sweep.inputs()
    with sweep.document.locating_errors():
        changes = check_as_scored(winner, sweep, candidate, inputs)
    for note in _notes(winner, target, sweep, changes):
        console.print(printable(note), soft_wrap=True)
    with _writing_folder(to) as staging:
        modules = set(sys.modules)
        trained = train_on_all(sweep, candidate, inputs, winner.order, target, console)
        _check_code_travels(candidate, sys.modules.keys() - modules)
        is_stock = save_model(trained, staging)
        check = _check(trained, staging)
        (staging / CARD).write_text(model_card(winner, trained, is_stock, check, changes), "utf-8")
    if trained.inputs.dataset.fingerprint != study.manifest.fingerprint:
        console.print("The data is not what the sweep read; the model has the present rows.")
    console.print(f"Trained on {trained.training_rows:,} rows. {check}", soft_wrap=True)


def _check_free(to: Path, but: Path | None = None) -> None:
    remove_abandoned(to)
    remove_abandoned(to.parent)
    if os.path.lexists(to) and (not to.is_dir() or set(to.iterdir()) - {but}):
        raise InputError(f"{to} exists and is not an empty folder; remove it, or name another")


@contextmanager
def _writing_folder(to: Path) -> Iterator[Path]:
    """Gives a hidden folder, whose files appear in `to` once they are complete."""
    to = to.resolve()
    # A folder that is there is filled, not replaced: it may be a mount point, or a shell's own.
    staging = partial_path(to / to.name if to.exists() else to)
    try:
        with naming_errors(to):
            staging.mkdir(parents=True)
            yield staging
            # safetensors makes its files private, whatever the user's umask allows.
            for path in staging.glob("*.safetensors"):
                shutil.copymode(staging / CARD, path)
            _check_free(to, but=staging)
            if to.exists():
                # Nothing loads the model until its metadata is there.
                for path in sorted(staging.iterdir(), key=lambda path: path.name == METADATA):
                    path.replace(to / path.name)
            else:
                staging.replace(to)
    except SafetensorError as error:
        raise DgsweepError(f"cannot write {to}: {error}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _notes(winner: Winner, target: str | None, sweep: Sweep, changes: list[str]) -> list[str]:
    arm, evaluation = winner.arm, winner.evaluation
    mean = evaluation.mean(arm.samples.values())
    network = "" if arm.architecture == OWN else f" on {arm.architecture}"
    notes = [
        f"Exporting {arm.label}{network}: mean {evaluation.metric.title} {mean:.1f} on held-out"
        " domains."
    ]
    if target and arm.access == "none":
        notes.append(f"It does not adapt, so it reads no unlabelled text of {target}.")
    if changes:
        notes.append(f"That score is of other settings. This model has {', '.join(changes)}.")
    if limit := getattr(sweep.suite, "max_rows", None):
        notes.append(f"It takes {limit:,} rows a domain; --set data.max_rows=null takes them all.")
    return notes


def _check_code_travels(candidate: Candidate, imported: set[str]) -> None:
    """Refuses a model whose training imported a file from beside its plug-in that is not in it."""
    files = [Path(file) for n in imported if (file := getattr(sys.modules[n], "__file__", ""))]
    plugins = plugins_of(candidate.architecture, candidate.method)
    known = {Path(plugin.folder, name) for plugin in plugins for name in plugin.files}
    for plugin, file in itertools.product(plugins, set(files) - known):
        if file.is_relative_to(plugin.folder) and not is_installed(file, Path(plugin.folder)):
            raise InputError(
                f"{plugin.file_name} loads {file} by a computed name, so the model would lack it."
                " Use an `import` statement, and run the sweep again."
            )


def _check(trained: Trained, folder: Path) -> str:
    """Loads the files as `predict` will, and compares them with the model that was trained."""
    expected, texts = (
        trained.probabilities,
        trained.inputs.dataset.texts.take(trained.validation_rows),
    )
    try:
        found = Classifier(folder, trust_code=True).of_cleaned(texts)
    except InputError as error:
        raise InputError(
            f"the saved model was not kept, because it does not work: {str(error).rstrip('.')}."
            " A plug-in's Python files go into the model's folder, and none of its data files."
        ) from error
    gaps = np.abs(found - expected).max(axis=1)
    if not gaps.max() < _TOLERANCE:
        raise DgsweepError(
            f"the saved model's probabilities are {gaps.max():.2g} from the trained one's, so it"
            " was not kept. A plug-in must hold all that it predicts with in parameters or buffers."
        )
    same = int((found.argmax(axis=1) == expected.argmax(axis=1)).sum())
    return (
        f"The saved model gives the trained one's class for {same:,} of {len(found):,} validation"
        f" rows, and its probabilities to within {max(gaps.max(), 1e-7):.1g}."
    )
