"""Everything in a store: one sweep, or the parts of several."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

from dgsweep.analysis.answer import Answer
from dgsweep.analysis.report import Outline, Report, Section
from dgsweep.analysis.study import Study, by_cell
from dgsweep.errors import InputError, choose
from dgsweep.store.history import chosen_parts
from dgsweep.store.manifest import ArchitectureFacts, Manifest
from dgsweep.store.store import Store


@dataclass(frozen=True)
class StoredSweep:
    name: str
    studies: list[Study]

    @classmethod
    def open(cls, location: str | PathLike[str], sweeps: Sequence[str] = ()) -> "StoredSweep":
        return cls.of(Store(str(location)), sweeps)

    @classmethod
    def of(cls, store: Store, sweeps: Sequence[str] = ()) -> "StoredSweep":
        """The sweep last run, or else those with these ids or names."""
        name, parts = chosen_parts(store, sweeps)
        plans = [part.read_manifest() for part in parts]
        names, studies = Counter(manifest.name for manifest, _ in plans), []
        for manifest, rows in plans:
            if names[manifest.name] > 1:
                manifest = replace(manifest, name=f"{manifest.name} ({manifest.id})")
            studies.append(Study(store, manifest, rows))
        return cls(name or " + ".join(study.manifest.name for study in studies), studies)

    def part(self, name: str | None) -> Study:
        by_name = {study.manifest.name: study for study in self.studies}
        if name is None and len(by_name) > 1:
            raise InputError(f"the store has the parts {', '.join(by_name)}; name one with --part")
        return by_name[choose("part", name, by_name, ())] if name else self.studies[0]

    def reports(self) -> list[Report]:
        """Parts on the same rows are one report, so that their methods can be compared."""
        merged: list[Study] = []
        for study in self.studies:
            mates = (at for at, s in enumerate(merged) if _can_merge(s.manifest, study.manifest))
            if (at := next(mates, None)) is None:
                merged.append(study)
            else:
                manifest = _merged(merged[at].manifest, study.manifest)
                merged[at] = Study(study.store, manifest, study.rows)
        return list(map(Report, merged))

    def report(self) -> Outline:
        reports = self.reports()
        return reports[0] if len(reports) == 1 else Collection(self.name, reports)


class Collection(Outline):
    """Several reports as one."""

    def __init__(self, title: str, reports: Sequence[Report]) -> None:
        self.title, self._reports = title, reports
        self.data = " ".join(dict.fromkeys(report.data for report in reports))

    @property
    def parts(self) -> list[tuple[str, Report]]:
        return [(f"part{at}-", report) for at, report in enumerate(self._reports, start=1)]

    @cached_property
    def answer(self) -> Answer:
        lines = [
            f"{r.title}: {' '.join([r.answer.headline, *r.answer.details])}" for r in self._reports
        ]
        return Answer(f"{len(lines)} comparisons, each with its own answer.", lines)

    @cached_property
    def sections(self) -> list[Section]:
        return [
            Section(
                prefix + section.key,
                f"{report.title}: {section.title}",
                [
                    replace(table, key=prefix + table.key, title=f"{report.title}: {table.title}")
                    for table in section.tables
                ],
            )
            for prefix, report in self.parts
            for section in report.sections
        ]


def _can_merge(first: Manifest, second: Manifest) -> bool:
    def common_ground(manifest: Manifest) -> tuple[object, ...]:
        targets = {(trial.target, trial.sources) for trial in manifest.trials}
        seeds = (manifest.tuning_seeds, manifest.sweep.seeds)
        return manifest.fingerprint, manifest.select, manifest.metric, seeds, targets

    def rows(manifest: Manifest) -> dict[tuple[str, str], list[object]]:
        found: dict[tuple[str, str], list[object]] = {}
        for cell, trials in by_cell(manifest.trials).items():
            found.setdefault((cell.architecture, cell.label), []).append(trials)
        return found

    def with_inputs(manifest: Manifest) -> dict[str, ArchitectureFacts]:
        return {label: setup for label, setup in manifest.setups.items() if setup.input}

    # What both have under one label must be one thing.
    pairs: list[tuple[dict[Any, Any], dict[Any, Any]]] = [
        (rows(first), rows(second)),
        (with_inputs(first), with_inputs(second)),
        (first.methods, second.methods),
    ]
    return common_ground(first) == common_ground(second) and all(
        ours[key] == theirs[key] for ours, theirs in pairs for key in ours.keys() & theirs.keys()
    )


def _merged(first: Manifest, second: Manifest) -> Manifest:
    ensembles = sorted({*first.sweep.ensembles, *second.sweep.ensembles})
    # Methods with their own models share a label, which names the vectors if any reads them.
    added = {k: v for k, v in second.setups.items() if v.input or k not in first.setups}
    return replace(
        first,
        sweep=replace(first.sweep, ensembles=ensembles),
        name=f"{first.name} + {second.name}",
        setups=first.setups | added,
        methods=first.methods | second.methods,
        trials=list(dict.fromkeys([*first.trials, *second.trials])),
    )
