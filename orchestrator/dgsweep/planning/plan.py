"""From a sweep to its trials and their stages.

Some trials depend on results: a ranked ordering on the single-source runs, and a repeated winner
on the tuning seeds. They wait until planning again finds those results in the store.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import get_args

import numpy as np

from dgsweep.analysis.scores import WHOLE
from dgsweep.analysis.selection import Epochs, rank_sources
from dgsweep.analysis.study import Study
from dgsweep.datasets.inputs import Inputs
from dgsweep.datasets.splits import Split
from dgsweep.errors import SettingError
from dgsweep.planning.manifest import empty_manifest
from dgsweep.planning.stages import Stage, StageTree
from dgsweep.store.manifest import Manifest, Ordering, Trial, TrialSettings, sweep_id
from dgsweep.store.store import Store
from dgsweep.sweeps.candidates import Candidate, Pairing
from dgsweep.sweeps.pairings import pairings
from dgsweep.sweeps.sweep import Sweep
from dgsweep_trainers.catalog import PLAIN_TRAINING
from dgsweep_trainers.protocols import TrainingProtocol
from dgsweep_trainers.settings import Access

UNDECIDED = TrialSettings('{"undecided": true}')


@dataclass(frozen=True)
class Plan:
    manifest: Manifest
    stages: dict[str, Stage]
    # How many stages there would be if no trial shared any, those of waiting trials apart.
    unshared_stages: int
    # The stages that are in the plan from the start, whatever the results.
    certain: frozenset[str]
    # By domain; empty while the data is still to be downloaded.
    train_rows: dict[str, int]

    @property
    def waiting(self) -> list[Trial]:
        return [trial for trial in self.manifest.trials if trial.waiting]

    @property
    def tables(self) -> list[str]:
        """The names of the input tables that its stages read."""
        return sorted({name for stage in self.stages.values() for name in stage.recipe.tables})


def make_plan(sweep: Sweep, inputs: Inputs, store: Store) -> Plan:
    with sweep.document.locating_errors():
        pairs = pairings(sweep)
        planner = _Planner(sweep, inputs, store, empty_manifest(sweep, pairs, inputs))
        planner.check_targets()
        trials = [trial for pair in pairs for trial in planner.trials(pair)]
    stages, certain = planner.tree.stages, frozenset(planner.certain)
    manifest = replace(planner.manifest, trials=trials)
    manifest = replace(manifest, id=_id_of(manifest, certain))
    return Plan(manifest, stages, planner.unshared_stages, certain, _train_rows(inputs))


def _id_of(manifest: Manifest, certain: frozenset[str]) -> str:
    """Hashes all that decides what the sweep finds, and nothing that depends on its results."""
    tuning = (trial for trial in manifest.trials if trial.seed in manifest.tuning_seeds)
    cells = dict.fromkeys((trial.cell, trial.settings) for trial in tuning)
    asked = (manifest.sweep.seeds, manifest.sweep.ensembles, manifest.tuning_seeds)
    methods = {label: asdict(facts) for label, facts in manifest.methods.items()}
    analysis = (manifest.select, manifest.metric, methods)
    return sweep_id(manifest.name, asked, analysis, list(cells), sorted(certain))


def _train_rows(inputs: Inputs) -> dict[str, int]:
    if not inputs.readable:
        return {}
    dataset = inputs.dataset
    numbers = dataset.column("domain")[dataset.column("split") == Split.TRAIN]
    return {name: int((numbers == number).sum()) for number, name in enumerate(dataset.domains)}


class _Planner:
    def __init__(self, sweep: Sweep, inputs: Inputs, store: Store, manifest: Manifest) -> None:
        self._sweep, self._inputs, self._store = sweep, inputs, store
        self.tree = StageTree(inputs)
        self.unshared_stages = 0
        self.certain: set[str] = set()
        self._fixed_orderings = cache(sweep.orderings.fixed)
        self._plain = cache(lambda candidate: replace(candidate, method=PLAIN_TRAINING))
        self._epochs = max((rule.epochs for rule in sweep.select), key=get_args(Epochs).index)
        self.manifest = manifest

    def trials(self, pair: Pairing) -> Iterator[Trial]:
        candidates, kind = pair.candidates(), pair.method.kind
        if any(candidate.train.batch_size < kind.min_batch_size for candidate in candidates):
            message = f"{kind.name} needs a train.batch_size of at least {kind.min_batch_size}"
            raise SettingError(pair.method.place, message)
        access = self._access(pair, candidates)
        if access == "unlabelled":
            self._check_rows_to_score(pair)
        for target, sources in self._sweep.targets.items():
            for ordering, rule in self._orderings(kind.protocol, sources):
                cell = Trial(
                    target=target,
                    sources=sources,
                    ordering=ordering,
                    ordering_rule=rule,
                    architecture=pair.architecture.label,
                    method=kind.name,
                    label=pair.method.label,
                    access=access,
                    settings=UNDECIDED,
                    seed=0,
                    stages=(),
                )
                yield from self._cell_trials(cell, candidates)

    def check_targets(self) -> None:
        if not self._study:
            return
        scorer, metric = self._study.scorer, self._sweep.metric
        for target, sources in self._sweep.targets.items():
            classes = len(np.unique(scorer.labels[scorer.rows(target, sources, WHOLE)]))
            if 0 < classes < metric.min_classes:
                message = f"{target} has too few classes for {metric}; leave it out of `targets`"
                raise SettingError(("metric",), message)
            if not classes:
                raise SettingError(
                    ("targets",),
                    f"{target} has no row to be scored on: each is a copy of a source's, or in a"
                    " group that the sources use. Leave it out of `targets`, or raise `split.test`",
                )

    def _access(self, pair: Pairing, candidates: list[Candidate]) -> Access:
        """The most that any stage of the method is given of the target."""
        asked = {
            candidate.method.at_stage(position + 1).access
            for candidate in candidates
            for sources in self._sweep.targets.values()
            for position in range(len(candidate.method.stage_domains(sources)))
        }
        if refused := asked - {"none", "unlabelled"}:
            raise SettingError(
                pair.method.place,
                f"{pair.method.label} declares access = {refused.pop()!r}, but no method is given"
                " the target's labels; it can be 'none' or 'unlabelled'",
            )
        return "unlabelled" if "unlabelled" in asked else "none"

    def _check_rows_to_score(self, pair: Pairing) -> None:
        sweep = self._sweep
        uses_labels = any(rule.uses_target_labels for rule in sweep.select)
        if not uses_labels or sweep.split.test or not self._study:
            return
        if lacking := [t for t in sweep.targets if not self._study.scorer.has_unlabelled(t)]:
            raise SettingError(
                pair.method.place,
                f"{pair.method.label} would read the training rows of {lacking[0]}, which has no"
                " unlabelled text, and the oracle its validation rows, leaving none to score;"
                " set `split.test` above 0",
            )

    def _orderings(
        self, protocol: TrainingProtocol, sources: Ordering
    ) -> list[tuple[Ordering, str]]:
        """Returns the orderings of a target's trials, each with its ranking rule or an empty
        string.
        """
        if not protocol.has_orderings:
            return [(ordering, "") for ordering in protocol.orderings(sources)]
        fixed = [(ordering, "") for ordering in self._fixed_orderings(sources)]
        return fixed + [((), rule) for rule in self._sweep.orderings.ranked]

    def _cell_trials(self, cell: Trial, candidates: list[Candidate]) -> list[Trial]:
        sweep, method = self._sweep, candidates[0].method
        # Pooled methods that take steps have a checkpoint to choose; the others only settings.
        has_epochs = method.protocol.is_pooled and method.takes_steps
        has_choice = has_epochs or (method.protocol.uses_every_source and len(candidates) > 1)
        leave_out = has_choice and any(rule.leaves_sources_out for rule in sweep.select)
        tuning = [
            self._trial(cell, candidate, seed, leave_out)
            for candidate in candidates
            for seed in sweep.tuning_seeds
        ]
        if not cell.ordering_rule:
            self.certain.update(key for t in tuning for key in (*t.stages, *t.left_out_stages))
        later_seeds = sweep.seeds[len(sweep.tuning_seeds) :]
        if not later_seeds:
            return tuning
        winners = candidates if len(candidates) == 1 else self._winners(tuning, candidates)
        if winners:
            return tuning + [self._trial(cell, c, seed) for c in winners for seed in later_seeds]
        awaited = tuple(key for trial in tuning for key in trial.stages)
        return tuning + [cell._replace(seed=s, stages=awaited, waiting=True) for s in later_seeds]

    def _winners(self, tuning: list[Trial], candidates: list[Candidate]) -> list[Candidate]:
        if not self._study or any(self._study.status(trial) == "pending" for trial in tuning):
            return []
        choices = [rule.select(self._study, tuning) for rule in self._sweep.select]
        chosen = {choice.settings for choice in choices if choice}
        return [candidate for candidate in candidates if candidate.settings in chosen]

    def _trial(
        self, cell: Trial, candidate: Candidate, seed: int, leave_out: bool = False
    ) -> Trial:
        trial = cell._replace(settings=candidate.settings, seed=seed)
        if cell.ordering_rule:
            trial = self._ranked(trial, candidate)
            if trial.waiting:
                return trial
        domains = trial.ordering or trial.sources
        trial = trial._replace(stages=self._chain(candidate, domains, seed, trial.target))
        if not leave_out or len(domains) < 2:
            return trial
        # The source left out plays the target's part, so the real target stays unseen.
        others = {name: tuple(other for other in domains if other != name) for name in domains}
        keys = tuple(self._chain(candidate, rest, seed, name)[-1] for name, rest in others.items())
        return trial._replace(left_out=domains, left_out_stages=keys)

    def _ranked(self, trial: Trial, candidate: Candidate) -> Trial:
        if len(trial.sources) == 1:
            return trial._replace(ordering=trial.sources)
        plain = self._plain(candidate)
        singles = {name: self.tree.chain(plain, (name,), trial.seed)[0] for name in trial.sources}
        if trial.seed in self._sweep.tuning_seeds:
            self.certain.update(singles.values())
        if not self._study or not all(map(self._study.has_record, singles.values())):
            return trial._replace(stages=tuple(singles.values()), waiting=True)
        hardest_first = rank_sources(self._study, singles)
        is_curriculum = trial.ordering_rule == "curriculum"
        return trial._replace(ordering=hardest_first[::-1] if is_curriculum else hardest_first)

    def _chain(
        self, candidate: Candidate, domains: Ordering, seed: int, target: str
    ) -> tuple[str, ...]:
        method = candidate.method
        epochs: Epochs = "none"
        # SWAD's result is no epoch's, so no rule has one to choose.
        if method.protocol.is_pooled and method.takes_steps and candidate.train.averaging != "swad":
            epochs = self._epochs
        keys = self.tree.chain(candidate, domains, seed, target, epochs)
        self.unshared_stages += len(keys)
        return keys

    @cached_property
    def _study(self) -> Study | None:
        if not self._inputs.readable:
            return None
        return Study(self._store, self.manifest, self._inputs.dataset.rows)
