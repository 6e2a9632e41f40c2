"""How far attention moves to words of sentiment, for the SDA paper's claim about it."""

from statistics import fmean

from dgsweep.analysis.dynamics import per_seed
from dgsweep.analysis.selected_runs import Arm, Run, SelectedRuns

# Model-labelled: common English words of praise and blame, for the claim about attention.
_SENTIMENT_WORDS = frozenset(
    """amazing annoying awesome awful bad beautiful best better boring brilliant broke broken cheap
    defective delightful disappointed disappointing disappointment dreadful dull easy enjoy
    enjoyable enjoyed excellent fabulous failed fantastic faulty favorite favourite fine flimsy fun
    garbage good great happy hate hated horrible impressed impressive junk lousy love loved lovely
    loves mediocre nice outstanding overpriced perfect perfectly pleased poor poorly recommend
    recommended regret reliable ridiculous solid stupid sturdy superb terrible terrific trash
    unfortunately unreliable useless waste weak wonderful worse worst worthless""".split()  # noqa: SIM905
)


def attention_shift(selected: SelectedRuns, arm: Arm) -> dict[int, float]:
    """The percentage of attention on words of sentiment in the target's sample texts: after the
    last stage, less that after the first."""
    study = selected.study

    def share(key: str, target: str) -> float | None:
        texts = study.attention(key, target) if study.has_record(key) else []
        sums = [sum(w for word, w in text if word in _SENTIMENT_WORDS) for text in texts]
        return 100 * fmean(sums) if sums else None

    def shift(run: Run) -> float | None:
        first, last = (share(run.trial.stages[at], run.trial.target) for at in (0, -1))
        return None if first is None or last is None else last - first

    return per_seed(arm, shift)
