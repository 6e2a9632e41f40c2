"""What to export, by the sweep's results on its held-out domains."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from dgsweep.analysis.evaluation import Evaluation
from dgsweep.analysis.scores import WHOLE, unseen
from dgsweep.analysis.selected_runs import Arm, SelectedRuns
from dgsweep.analysis.selection import RULES
from dgsweep.analysis.study import Study
from dgsweep.errors import InputError, choose
from dgsweep.store.manifest import Trial
from dgsweep_trainers.settings import OWN


@dataclass(frozen=True)
class Winner:
    arm: Arm
    evaluation: Evaluation
    # One of the trials with the chosen settings.
    trial: Trial
    # Every labelled domain, from the worst to end on to the best.
    order: tuple[str, ...]
    rivals: list[Arm]


def choose_winner(
    study: Study, method: str | None, architecture: str | None, can_adapt: bool
) -> Winner:
    selected = SelectedRuns(study, RULES[study.manifest.select[0]])
    evaluation, arms = Evaluation(selected, selected.arms), selected.arms
    if architecture:
        label = choose("architecture", architecture, selected.architectures, ())
        arms = [
            arm for arm in arms if arm.architecture == label or (method and arm.architecture == OWN)
        ]
    if method:
        label = choose("method", method, dict.fromkeys(arm.label for arm in arms), ())
        arms = [arm for arm in arms if arm.label == label]
    if not any(arm.kind.is_exportable for arm in arms):
        raise InputError(
            f"{arms[0].method} trains nothing, so it has no model to export; name another --method"
        )
    arms = [arm for arm in arms if arm.kind.is_exportable]
    if not (arms := [arm for arm in arms if can_adapt or arm.access == "none"]):
        raise InputError("the method reads its target's text; name that domain with --for DOMAIN")
    if len(arms) > 1 and (pending := [arm.name for arm in arms if _is_pending(arm)]):
        raise InputError(
            f"the sweep has not finished {', '.join(dict.fromkeys(pending))}, so the best method"
            " is unknown; run it to its end, or name a --method"
        )
    means = {
        arm: mean for arm in arms if (mean := evaluation.mean(arm.samples.values())) is not None
    }
    if not means:
        raise InputError("no method has a result on every target; `dgsweep status` says why")
    best = max(means, key=means.__getitem__)
    scores = _held_out_scores(study, best)
    trial = _best_settings(study, scores)
    own = {t: score for t, score in scores.items() if t.settings == trial.settings}
    rivals = [arm for arm in selected.arms if arm is not best]
    return Winner(best, evaluation, trial, _order(study, own), rivals)


def _is_pending(arm: Arm) -> bool:
    return any(sample.gaps["pending"] for sample in arm.samples.values())


def _held_out_scores(study: Study, arm: Arm) -> dict[Trial, float]:
    def score(trial: Trial) -> float:
        record = study.record(trial.stages[-1])
        rows = study.scorer.rows(trial.target, trial.sources, unseen(WHOLE, record))
        return study.scorer.score(record, rows, study.metric)

    key = (arm.architecture, arm.label)
    own = (trial for trial in study.manifest.trials if (trial.architecture, trial.label) == key)
    return {trial: score(trial) for trial in own if study.status(trial) == "done"}


def _best_settings(study: Study, scores: dict[Trial, float]) -> Trial:
    """Returns a trial with the settings that did best on the held-out domains.

    Their labels may be used here, because the exported model has no target left to protect.
    """
    by_settings: dict[str, list[Trial]] = {}
    for trial in scores:
        if trial.seed in study.manifest.tuning_seeds:
            by_settings.setdefault(trial.settings, []).append(trial)
    # Settings that failed somewhere would be judged on other trials than the rest.
    return max(
        by_settings.values(), key=lambda own: (len(own), fmean(map(scores.__getitem__, own)))
    )[0]


def _order(study: Study, scores: dict[Trial, float]) -> tuple[str, ...]:
    def mean(trials: Iterable[Trial]) -> float:
        return fmean([scores[trial] for trial in trials])

    usual = {
        name: mean(t for t in scores if t.target == name) for name in {t.target for t in scores}
    }

    def gain(domain: str) -> float:
        """Returns how much better than usual the targets score when this is the last source."""
        ending = [t for t in scores if t.ordering[-1:] == (domain,)]
        return fmean(scores[t] - usual[t.target] for t in ending) if ending else -100

    labelled = (name for name in study.manifest.domains if len(study.scorer.rows(name, (), WHOLE)))
    return tuple(sorted(labelled, key=gain))
