import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics

from dgsweep.analysis.grid import interval_text
from dgsweep.analysis.statistics import (
    Scores,
    chance_of_beating,
    holm,
    on_a_new_domain,
    over_seeds,
    over_seeds_and_rows,
)
from dgsweep_trainers.metrics import METRICS, Predictions

REPEATS = 1000


def f1_values(truth, predicted, classes):
    return METRICS["macro-f1"].row_values(truth, Predictions.of(np.eye(classes)[predicted]))


def scores(values):
    return Scores(np.asarray(values, dtype=float), np.arange(np.shape(values)[1]))


def covers(estimate, truth):
    low, high = estimate.interval
    return low <= truth <= high


def paired_gap(rng, seed_luck, skill=0.2, rows=300):
    """Two methods on the same rows. A row has a difficulty, and a liking for each method."""
    difficulty = rng.normal(size=rows)
    right = [
        0.9 + advantage + difficulty + rng.normal(0, 0.5, rows) + luck[:, None]
        > rng.normal(0, 0.6, (len(luck), rows))
        for advantage, luck in zip((skill, 0), seed_luck, strict=True)
    ]
    return scores(100 * (right[0].astype(float) - right[1]))


def true_gap(luck_sd, skill=0.2):
    spread = math.sqrt(1 + 0.5**2 + 0.6**2 + luck_sd**2)
    return 100 * (special.ndtr((0.9 + skill) / spread) - special.ndtr(0.9 / spread))


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize("luck_sd", [0, 0.05, 0.15])
def test_intervals_cover_the_true_gap_about_95_percent_of_the_time(seeds, luck_sd):
    rng, hits = np.random.default_rng(seeds), 0
    for _ in range(REPEATS):
        luck = rng.normal(0, luck_sd, (2, seeds))
        hits += covers(
            over_seeds_and_rows([paired_gap(rng, luck) for _ in range(2)]), true_gap(luck_sd)
        )
    # Three seeds say little of their own spread, and the interval errs on the wide side.
    assert 0.93 <= hits / REPEATS <= {3: 0.99, 5: 0.975}[seeds]


def test_the_new_domain_interval_covers_a_new_domain_and_the_ordinary_one_does_not():
    rng, new, ordinary = np.random.default_rng(0), 0, 0
    for _ in range(REPEATS):
        luck, (*known, unseen) = rng.normal(0, 0.03, (2, 3)), rng.normal(0.2, 0.3, 5)
        targets = [paired_gap(rng, luck, skill) for skill in known]
        new += covers(on_a_new_domain(targets), true_gap(0.03, unseen))
        ordinary += covers(over_seeds_and_rows(targets), true_gap(0.03, unseen))
    assert 0.92 <= new / REPEATS <= 0.98
    assert ordinary / REPEATS < 0.6


def test_macro_f1_intervals_cover_with_imbalanced_classes():
    rng, shares = np.random.default_rng(0), [0.7, 0.2, 0.1]

    def draw(rows, seeds):
        truth = rng.choice(3, rows, p=shares)
        hard = rng.random(rows) < 0.4
        wrong = hard & (rng.random((seeds, rows)) < 0.7)
        return truth, np.where(wrong, rng.integers(3, size=rows), truth)

    truth, [predicted] = draw(1_000_000, 1)
    expected, hits = f1_values(truth, predicted, 3).mean(), 0
    for _ in range(REPEATS):
        truth, runs = draw(500, 5)
        values = [f1_values(truth, run, 3) for run in runs]
        hits += covers(over_seeds_and_rows([scores(values)]), expected)
    assert 0.92 <= hits / REPEATS <= 0.98


def test_with_many_seeds_it_is_the_bootstrap_of_seeds_and_rows():
    rng = np.random.default_rng(0)
    target = paired_gap(rng, rng.normal(0, 0.2, (2, 60)))
    draws = [
        target.values[rng.integers(60, size=60)][:, rng.integers(300, size=300)].mean()
        for _ in range(3000)
    ]
    assert over_seeds_and_rows([target]).variance == pytest.approx(np.var(draws), rel=0.15)


def test_copies_of_a_text_add_no_certainty():
    target = paired_gap(np.random.default_rng(0), np.zeros((2, 4)))
    doubled = Scores(np.tile(target.values, 2), np.tile(target.texts, 2))
    assert over_seeds_and_rows([doubled]).interval == pytest.approx(
        over_seeds_and_rows([target]).interval
    )


def test_one_seed_is_never_certain():
    certain_looking = [scores(np.full((1, 10_000), 30.0))] * 4
    for estimate in (over_seeds_and_rows(certain_looking), on_a_new_domain(certain_looking)):
        assert (estimate.interval, estimate.p_value) == ((-math.inf, math.inf), 1)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_row_values_average_to_scikit_learns_scores(pairs):
    truth, predicted = np.array(pairs).T
    expected = metrics.f1_score(truth, predicted, average="macro", zero_division=0)
    assert f1_values(truth, predicted, 4).mean() == pytest.approx(100 * expected, abs=1e-9)


def test_seeds_alone_give_students_test():
    values = [1.0, 2.5, 0.4, 3.0]
    reference = stats.ttest_1samp(values, 0)
    assert over_seeds(values).p_value == pytest.approx(reference.pvalue)
    assert over_seeds(values).interval == pytest.approx(tuple(reference.confidence_interval()))


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.5]) == pytest.approx([0.04, 0.09, 0.09, 0.5])


@given(*[st.lists(st.integers(0, 5), min_size=1, max_size=6)] * 2)
def test_the_chance_of_beating_is_mann_and_whitneys(ours, theirs):
    wins = stats.mannwhitneyu(ours, theirs, method="exact").statistic
    assert chance_of_beating(ours, theirs) == pytest.approx(wins / len(ours) / len(theirs))


def test_an_interval_that_just_excludes_zero_is_printed_so():
    gaps = np.array([-0.1, 0.0, 0.1])
    reach = stats.t.ppf(0.975, 2) * stats.sem(gaps)
    assert interval_text(over_seeds(gaps - reach - 0.02)) == "−0.5 to −0.02"
    assert interval_text(over_seeds(gaps + reach + 0.02)) == "+0.02 to +0.5"
