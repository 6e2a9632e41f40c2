"""The tables of methods that train on one source."""

from dgsweep.analysis.evaluation import Evaluation
from dgsweep.analysis.grid import GridRow, grid, grid_of_targets
from dgsweep.analysis.policies import BEST, SOURCE_PICKED, under_policy
from dgsweep.analysis.selected_runs import Arm
from dgsweep.analysis.table import Table

_MAX_PAIRS_SHOWN = 24


def source_tables(evaluation: Evaluation) -> list[Table]:
    selected = evaluation.selected
    arms = [arm for arm in selected.arms if arm.protocol.is_per_source]
    if not arms or len(selected.by_ordering(arms[0], selected.targets[0])) < 2:
        return []
    return [_by_policy(evaluation, arms), _by_pair(evaluation, arms)]


def _by_policy(evaluation: Evaluation, arms: list[Arm]) -> Table:
    chosen = (
        under_policy(evaluation, arm, policy) for policy in (SOURCE_PICKED, BEST) for arm in arms
    )
    names = {arm: evaluation.selected.full_name(arm) for arm in filter(None, chosen)}
    note = (
        "Picked on sources: the source whose model does best on the validation splits of all the"
        " sources. Best: on the target's own labels, as in the SDA paper."
    )
    return grid_of_targets(evaluation, "sources", "Ways to choose one source", names, [note])


def _by_pair(evaluation: Evaluation, arms: list[Arm]) -> Table:
    selected = evaluation.selected
    samples = {
        arm: {
            f"{ordering[0]} > {target}": [sample]
            for target in selected.targets
            for ordering, sample in selected.by_ordering(arm, target).items()
        }
        for arm in arms
    }
    pairs = list(samples[arms[0]])
    rows = [
        GridRow(selected.full_name(a), a.target_access, [*own.values()])
        for a, own in samples.items()
    ]
    if len(pairs) > _MAX_PAIRS_SHOWN:
        pairs, rows = [], []
    return grid(evaluation, "pairs", "Each source for each target", pairs, rows)
