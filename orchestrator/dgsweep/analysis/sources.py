"""The tables of methods that train on one source."""

from dgsweep.analysis.basis import Basis
from dgsweep.analysis.evidence import Arm
from dgsweep.analysis.grid import Row, grid, grid_of_targets
from dgsweep.analysis.policies import BEST, SOURCE_PICKED, under_policy
from dgsweep.analysis.table import Table

_MAX_PAIRS_SHOWN = 24


def source_tables(basis: Basis) -> list[Table]:
    evidence = basis.evidence
    arms = [arm for arm in evidence.arms if arm.protocol.is_per_source]
    if not arms or len(evidence.by_ordering(arms[0], evidence.targets[0])) < 2:
        return []
    return [_by_policy(basis, arms), _by_pair(basis, arms)]


def _by_policy(basis: Basis, arms: list[Arm]) -> Table:
    chosen = (under_policy(basis, arm, policy) for policy in (SOURCE_PICKED, BEST) for arm in arms)
    names = {arm: basis.evidence.full_name(arm) for arm in filter(None, chosen)}
    note = (
        "Picked on sources: the source whose model does best on the validation splits of all the"
        " sources. Best: on the target's own labels, as in the SDA paper."
    )
    return grid_of_targets(basis, "sources", "Ways to choose one source", names, [note])


def _by_pair(basis: Basis, arms: list[Arm]) -> Table:
    evidence = basis.evidence
    samples = {
        arm: {
            f"{ordering[0]} > {target}": [sample]
            for target in evidence.targets
            for ordering, sample in evidence.by_ordering(arm, target).items()
        }
        for arm in arms
    }
    pairs = list(samples[arms[0]])
    rows = [
        Row(evidence.full_name(a), a.target_access, [*own.values()]) for a, own in samples.items()
    ]
    if len(pairs) > _MAX_PAIRS_SHOWN:
        pairs, rows = [], []
    return grid(basis, "pairs", "Each source for each target", pairs, rows)
