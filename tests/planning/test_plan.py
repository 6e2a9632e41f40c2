import itertools
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgsweep.planning.stacks import form_stacks, stages_to_train
from dgsweep.sweeps.orderings import Orderings
from dgsweep_trainers.sequential.settings import EWC
from tests.helpers import EVERY_METHOD, planned, run


def test_equal_prefixes_are_one_stage(tmp_path):
    plan = planned(tmp_path, methods=EVERY_METHOD, targets="all", orderings="all")
    assert len(plan.manifest.trials) == 4 * (3 + 6 + 1 + 5 * 6)
    # 4 domains, 12 ordered pairs and 24 triples. HAT has first stages of its own.
    assert len(plan.stages) == 4 + 4 * (12 + 24) + (4 + 12 + 24) + 4
    assert plan.unshared_stages == 4 * (3 + 6 + 1 + 5 * 6 * 3)


def test_no_stage_of_a_trial_trains_on_its_target(tmp_path):
    options = {"targets": "all", "orderings": "all", "select": "leave-one-out"}
    plan = planned(tmp_path, methods=EVERY_METHOD, **options)
    for trial in plan.manifest.trials:
        for key in (*trial.stages, *trial.left_out_stages):
            assert all(trial.target not in stage.domains for stage in plan.stages[key].chain())


@pytest.mark.parametrize(
    "change",
    [
        {"seeds": [1]},
        {"vectors": "random-20"},
        {"split": {"test": 0.1}},
        {"train": {"epochs": 3, "lr": 0.02}},
        {"architectures": [{"name": "cnn", "filters": 5}]},
        {"data": {"name": "demo", "reviews": 62}},
    ],
)
def test_what_changes_the_numbers_changes_every_key(tmp_path, change):
    assert not planned(tmp_path).stages.keys() & planned(tmp_path, **change).stages.keys()


def test_a_methods_version_changes_only_its_own_keys(tmp_path, monkeypatch):
    before = planned(tmp_path).stages
    monkeypatch.setattr(EWC, "version", EWC.version + 1)
    changed = before.keys() - planned(tmp_path).stages.keys()
    assert [before[key].recipe.method.name for key in changed] == ["ewc", "ewc"]


def test_keys_hold_no_path_or_worker_count(tmp_path):
    for name in ("one.txt", "other.txt"):
        (tmp_path / name).write_text("good 1 2\nbad 3 4\n")
    first = planned(tmp_path, vectors="one.txt")
    second = planned(tmp_path, vectors="other.txt", resources={"slots": 1})
    assert list(first.stages) == list(second.stages)


def test_ranked_orderings_first_plan_single_source_runs_without_the_target(tmp_path):
    plan = planned(tmp_path, orderings="anti-curriculum")
    assert sorted(s.domains for s in plan.stages.values()) == [
        ("books",),
        ("dvd",),
        ("electronics",),
    ]
    assert plan.waiting == plan.manifest.trials


def test_listed_orderings_pick_their_targets_and_sources_fix_the_other_side(tmp_path):
    assert {t.target for t in planned(tmp_path, targets="all").manifest.trials} == {"kitchen"}
    plan = planned(tmp_path, targets="all", sources=["dvd", "books"], orderings="all")
    pairs = {(trial.target, trial.sources) for trial in plan.manifest.trials}
    assert pairs == {("electronics", ("books", "dvd")), ("kitchen", ("books", "dvd"))}


@given(st.integers(1, 5), st.integers(1, 30))
def test_a_sample_of_orderings_is_distinct_and_grows_by_adding(size, sample):
    sources = tuple("abcde"[:size])
    drawn = Orderings(sample=sample).fixed(sources)
    assert len(set(drawn)) == len(drawn) == Orderings(sample=sample).count(sources)
    assert set(drawn) <= set(Orderings(sample=sample + 1).fixed(sources))
    assert set(drawn) <= set(itertools.permutations(sources))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_stacks_cover_the_plan_and_hold_stages_of_one_domain(tmp_path, device):
    options = {"methods": EVERY_METHOD, "orderings": "all", "seeds": 2}
    plan = planned(tmp_path, architectures=["lstm"], **options)
    stacks = form_stacks(plan, plan.stages, (), device)
    assert sorted(key for stack in stacks for key in stack.keys) == sorted(plan.stages)
    assert all(len({(s.domains, s.depth) for s in stack.stages}) == 1 for stack in stacks)
    assert max(len(stack.stages) for stack in stacks) == {"cpu": 3, "cuda": 16}[device]


@pytest.mark.parametrize(("limit", "largest"), [(1000, 2), (10, 1)])
def test_long_stages_train_alone_on_a_cpu(tmp_path, monkeypatch, limit, largest):
    monkeypatch.setattr("dgsweep.planning.stacks._MOST_ROWS_IN_A_CPU_STACK", limit)
    plan = planned(tmp_path)
    assert max(len(stack.stages) for stack in form_stacks(plan, plan.stages, (), "cpu")) == largest


def test_an_interrupted_stack_reruns_whole(tmp_path):
    plan = planned(tmp_path, architectures=["lstm"])
    first, second, _ = form_stacks(plan, plan.stages, (), "cpu")
    finished = {first.keys[0]: {"stack": first.keys}, second.keys[0]: {"stack": second.keys}}
    assert stages_to_train(plan, finished, finished) == plan.stages.keys() - set(first.keys)


def test_an_ancestor_without_weights_trains_again_with_its_stack(tmp_path):
    plan = planned(tmp_path, orderings="all")
    stacks = form_stacks(plan, plan.stages, (), "cpu")
    finished = {key: {"stack": stack.keys} for stack in stacks for key in stack.keys}
    for lost in finished:
        others = {key: metadata for key, metadata in finished.items() if key != lost}
        needed = stages_to_train(plan, others, with_weights=())
        assert needed >= {stage.key for stage in plan.stages[lost].chain()}
        assert all(needed >= set(s.keys) or needed.isdisjoint(s.keys) for s in stacks)


def test_planning_imports_neither_torch_nor_ray(tmp_path):
    script = (
        "import sys; from dgsweep.cli import main;"
        f"main(['plan', 'demo', '--out', {str(tmp_path)!r}], standalone_mode=False);"
        "assert not {'torch', 'ray', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_short_ordering_sets_the_sources_of_pooled_methods_too(tmp_path):
    plan = planned(tmp_path, orderings=[["dvd", "books"]], methods=["combined", "init"])
    assert {trial.sources for trial in plan.manifest.trials} == {("books", "dvd")}


def test_stacks_do_not_depend_on_how_many_rankings_are_known(tmp_path):
    options = {"architectures": [{"name": "lstm", "hidden": 4}], "targets": "all"}
    options["orderings"] = [{"sample": 2}, "anti-curriculum"]
    before = planned(tmp_path, **options)
    run(tmp_path, **options)
    after = planned(tmp_path, **options)
    stacks = [{tuple(s.keys) for s in form_stacks(p, p.stages, (), "cpu")} for p in (before, after)]
    assert stacks[0] < stacks[1]
