"""Groups, defaults and checks of a sweep over a user's data."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from dgsweep.analysis.scores import WHOLE, Scorer
from dgsweep.datasets.models import ENGLISH, MULTILINGUAL
from dgsweep.datasets.splits import Split
from dgsweep.datasets.tokenizers import tokenise
from dgsweep.datasets.words import split_words, word_ids
from dgsweep.store.store import Store
from dgsweep.sweeps.pairings import pairings
from dgsweep.sweeps.sweep import load_sweep
from tests.helpers import dgsweep, results
from tests.own_data import HEADER, dataset_of, own_sweep, rows, save, sweep_of

CHINESE = {"bad": "很差坏了", "fine": "一般还行", "good": "很好喜欢"}
TEXTS = st.lists(st.text("ab good n't'S É好 \n\t\x0b.[SEP]\u0301", max_size=25), min_size=1)


def in_chinese():
    draws = random.Random(0)
    noise = lambda: "".join(draws.choices("这个东西我们买来用的时候", k=8))  # noqa: E731
    return [HEADER, *([*row[:2], noise() + CHINESE[row[3]], row[3]] for row in rows())]


def translations():
    """Each text in every domain."""
    return [[*HEADER, "original"], *([*row, int(row[0]) % 60] for row in rows())]


def test_a_group_stays_on_one_side_and_is_scored_only_where_the_sources_never_use_it(tmp_path):
    found = dataset_of(save(tmp_path / "a.csv", translations()), group="original")
    split = found.column("split").reshape(3, 60)
    assert (split == split[0]).all()
    assert np.bincount(split[0]).tolist() == [38, 10, 12]
    scored = Scorer(found.rows, found.domains, 3).rows("toys", ("books", "tools"), WHOLE)
    assert found.column("split")[scored].tolist() == [Split.TEST] * 12


def test_groups_joined_by_a_copy_are_one_and_unlabelled_members_of_held_out_groups_go(tmp_path):
    table = translations()
    table[2][2] = table[1][2]
    table += [["0", "new", f"unlabelled translation {n}", "", n] for n in range(60)]
    found = dataset_of(save(tmp_path / "a.csv", table), group="original")
    group, split = found.column("group_id"), found.column("split")
    assert group[0] == group[1] != group[2]
    assert set(group[split == Split.UNLABELLED]) == set(group[split == Split.TRAIN])


def test_a_short_text_that_everyone_writes_joins_no_groups(tmp_path):
    table = translations() + [["0", "toys", "Great!", "good", n] for n in range(60)]
    found = dataset_of(save(tmp_path / "a.csv", table), group="original")
    assert len(set(found.column("group_id"))) == 60


def test_a_target_with_nothing_to_score_is_refused(tmp_path):
    save(tmp_path / "reviews.csv", translations())
    sweep = own_sweep(tmp_path, {"group": "original"}, split={"test": 0})
    assert "toys has no row to be scored on" in dgsweep("plan", sweep, status=2).output


def test_a_larger_sample_extends_a_smaller_one(tmp_path):
    small, large = (dataset_of(save(tmp_path / "a.csv"), max_rows=n) for n in (20, 40))
    assert np.bincount(small.column("domain")).tolist() == [20] * 3
    assert set(small.texts.to_pylist()) < set(large.texts.to_pylist())


def defaults(path):
    sweep = sweep_of(path)
    erm, tfidf = (pair.candidates()[0] for pair in pairings(sweep))
    assert (erm.method.name, tfidf.method.name, len(sweep.seeds)) == ("erm", "tfidf", 3)
    return sweep, erm


def test_defaults_follow_the_language_the_balance_the_lengths_and_the_domains(tmp_path):
    sweep, erm = defaults(save(tmp_path / "a.csv"))
    assert (erm.architecture.model, erm.train.max_tokens) == (ENGLISH, 32)
    assert (sweep.metric.name, erm.train.class_weights, sweep.orderings.every) == ("accuracy", 0, 1)

    sweep, erm = defaults(save(tmp_path / "b.csv", in_chinese()))
    assert (erm.architecture.model, sweep.vectors) == (MULTILINGUAL, "random")

    many = rows([f"shop{n}" for n in range(6)])
    skewed = [[n, shop, text * 10, "bad" if int(n) % 6 else "good"] for n, shop, text, _ in many]
    sweep, erm = defaults(save(tmp_path / "c.csv", [HEADER, *skewed]))
    assert (sweep.metric.name, erm.train.monitor, erm.train.class_weights) == (
        "macro-f1",
        "macro-f1",
        1,
    )
    assert sweep.orderings.sample and erm.train.max_tokens > 100


def test_uneven_domains_in_an_unspaced_script_are_learnt(tmp_path):
    table = in_chinese()
    # One domain lacks a class, and another has no labels.
    table = [row for row in table if (row[1], row[3]) != ("tools", "fine")]
    table += [["0", "later", f"还没有标签{n}", ""] for n in range(9)]
    save(tmp_path / "reviews.csv", table)
    sweep = own_sweep(tmp_path, methods=["tfidf", "erm"], targets="all")
    output = dgsweep("run", sweep, "--out", tmp_path / "out", "--in-process").output
    assert "never scored: later" in output
    found = results(tmp_path / "out")
    assert {row["target"] for row in found} == {"books", "tools", "toys"}
    assert min(row["accuracy"] for row in found) > 80
    dgsweep("report", tmp_path / "out", "--to", tmp_path / "report")
    for winner in (tmp_path / "report" / "winners").glob("toys*"):
        planned = dgsweep("plan", winner, "--out", tmp_path / "out", "--json").stdout
        assert json.loads(planned)["stages_to_train"] == 0
    assert "later has no labels" in dgsweep("plan", sweep, "--set=targets=later", status=2).output


def test_vectors_and_tokenizers_that_miss_most_of_the_text_are_refused(tmp_path, tiny_model):
    save(tmp_path / "reviews.csv", in_chinese())
    (tmp_path / "vectors.txt").write_text("好 1 2\nthe 3 4\n")
    run = ("--out", tmp_path / "out", "--in-process")
    sweep = own_sweep(tmp_path, vectors="vectors.txt")
    assert "have a vector in" in dgsweep("run", sweep, *run, status=2).output
    assert "have a vector in" in dgsweep("plan", sweep, status=2).output
    sweep = own_sweep(tmp_path, architectures=[{"name": "encoder", "model": tiny_model()}])
    assert "knows only 0% of the letters" in dgsweep("run", sweep, *run, status=2).output
    assert "letters known" in dgsweep("data", sweep).stdout


def test_init_writes_a_sweep_that_samples_large_data_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dgsweep.starter.sweep_file._BUDGET_SECONDS", 5)
    save(tmp_path / "my: data #1.csv", [HEADER, *rows(each=300)])
    assert "label 'sentiment'" in dgsweep("init", "my: data #1.csv").output
    sweep = load_sweep("sweep.yaml")
    assert 100 <= sweep.suite.max_rows < 300
    assert (sweep.train["head_epochs"], sweep.train["averaging"]) == ((1,), ("ema",))
    # So few steps need a short average.
    assert 0.5 <= sweep.train["ema_decay"][0] < 0.8
    assert "sweep.yaml exists" in dgsweep("init", "my: data #1.csv", status=2).output


@given(TEXTS)
def test_words_by_distinct_pieces_are_the_words_of_each_text(texts):
    found = word_ids(pa.array(texts, pa.large_string()), len).to_pylist()
    assert found == [[len(word) for word in split_words(text)] or [0] for text in texts]


@given(TEXTS)
def test_tokens_by_distinct_pieces_are_the_tokenizers_own(tiny_model, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model())
    expected = tokenizer(texts, truncation=True, max_length=9, split_special_tokens=True)
    found = tokenise(tokenizer, pa.array(texts, pa.large_string()), 9).to_pylist()
    assert found == expected["input_ids"]


@pytest.mark.parametrize("name", ["erm", "causal", "mixup", "ewc"])
def test_class_weights_make_a_rare_class_count(name, tmp_path):
    """The text says nothing, so the rare class gets its share of the rows, or else of the loss."""
    table = [[n, f"shop{n % 3}", f"the same {n}", "bad" if n % 5 else "good"] for n in range(300)]
    save(tmp_path / "reviews.csv", [HEADER, *table])
    train = {"epochs": 3, "lr": 0.03, "max_tokens": 2, "monitor": "loss"}
    for weighted, share in ((True, 0.5), (False, 0.2)):
        changes = {"targets": ["shop0"], "train": train | {"class_weights": weighted}}
        out = tmp_path / str(weighted)
        dgsweep("run", own_sweep(tmp_path, methods=[name], **changes), "--out", out, "--in-process")
        record = Store(out).read_record(Store(out).read_manifest()[0].trials[0].stages[-1])
        assert record.probabilities["final"][:, 1].mean() == pytest.approx(share, abs=0.1)
