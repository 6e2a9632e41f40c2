"""Whole sweeps in this process: resuming, extending, failing, and what the target cannot touch."""

import numpy as np
import pytest
import safetensors.numpy
import torch

from dgsweep.datasets.corpus import Review
from dgsweep.datasets.splits import Split
from dgsweep.datasets.suites import Demo
from dgsweep.execution import train
from dgsweep.planning import stage_data
from dgsweep.store.retries import StorageError
from dgsweep.store.store import Store
from dgsweep_trainers.catalog import METHODS
from dgsweep_trainers.sequential import quadratic
from tests.helpers import dgsweep, plan, predictions, results, run, study_of, sweep_file

LSTM = [{"name": "lstm", "hidden": 4}]


@pytest.fixture
def trained(monkeypatch):
    """The (method, domains) of each stage that trains."""
    log, original = [], train.train_stack

    def logging(job, *arguments, **options):
        log.extend((member.method.name, *job.domains) for member in job.members)
        return original(job, *arguments, **options)

    monkeypatch.setattr(train, "train_stack", logging)
    return log


def test_extending_trains_only_what_is_new_and_ancestors_without_weights(tmp_path, trained):
    run(tmp_path, methods=["init"])
    trained.clear()
    run(tmp_path, methods=["init"])
    assert not trained
    run(tmp_path, methods=["init"], seeds=2)
    assert trained == [("init", "books"), ("init", "dvd"), ("init", "electronics")]
    trained.clear()
    summarise = plan(tmp_path)
    assert (summarise["stages"], summarise["stages_done"], summarise["stages_to_train"]) == (
        5,
        3,
        3,
    )
    assert run(tmp_path) == run(tmp_path, out="afresh")
    assert trained[:3] == [("init", "books"), ("ewc", "dvd"), ("ewc", "electronics")]


@pytest.mark.parametrize("records_written", range(5))
def test_stopping_between_any_two_records_changes_nothing(tmp_path, monkeypatch, records_written):
    run(tmp_path, out="unbroken", architectures=LSTM)
    original, budget = Store.write_record, iter(range(records_written))

    def write_until_interrupted(*arguments):
        if next(budget, None) is None:
            raise KeyboardInterrupt
        original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "write_record", write_until_interrupted)
        rows = run(tmp_path, status=130, architectures=LSTM)
    assert "pending" in {row["status"] for row in rows}
    run(tmp_path, architectures=LSTM)
    assert predictions(tmp_path / "out") == predictions(tmp_path / "unbroken")


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-900] + bytes(900)])
def test_damaged_weights_are_trained_again(tmp_path, monkeypatch, damage):
    expected = run(tmp_path, out="calm")
    original, harms = train.to_checked_bytes, iter([damage])
    monkeypatch.setattr(
        train, "to_checked_bytes", lambda weights: next(harms, bytes)(original(weights))
    )
    assert run(tmp_path) == expected
    assert predictions(tmp_path / "out") == predictions(tmp_path / "calm")


def test_a_diverged_stage_fails_only_its_own_trials(tmp_path):
    methods = ["init", {"name": "imm-mean", "strength": 1e30}, "ewc"]
    options = {
        "architectures": LSTM,
        "methods": methods,
        "train": {"optimizer": "sgd", "epochs": 2},
    }
    rows = run(tmp_path, status=1, **options)
    assert [row["status"] for row in rows] == ["done", "failed", "done"]
    assert rows[1]["accuracy"] is None
    assert "1 failed: diverged" in dgsweep("status", tmp_path / "out", status=1).stdout
    assert "1 failed" in dgsweep("report", tmp_path / "out").stdout


def test_an_exception_fails_one_member_of_a_stack_and_is_retried_next_time(tmp_path, monkeypatch):
    def broken(*_):
        raise RuntimeError("no Fisher for hf_secret")

    monkeypatch.setenv("HF_TOKEN", "hf_secret\r")
    with monkeypatch.context() as patch:
        patch.setattr("dgsweep_trainers.sequential.quadratic.fisher_information", broken)
        rows = run(tmp_path, status=1, architectures=LSTM)
    assert [row["error"] for row in rows] == [None, "RuntimeError: no Fisher for ***"]
    assert [row["status"] for row in run(tmp_path, architectures=LSTM)] == ["done", "done"]


def test_a_stack_too_large_for_memory_is_halved(tmp_path, monkeypatch):
    sizes, original = [], train.train_stack

    def with_room_for_two(job, *arguments):
        if len(job.members) > 2:
            raise torch.OutOfMemoryError
        sizes.append(len(job.members))
        return original(job, *arguments)

    monkeypatch.setattr(train, "train_stack", with_room_for_two)
    run(tmp_path, methods=["init", "ewc", "imm-mean"])
    assert sizes == [1, 1, 2, 1, 2]


def test_a_store_that_fails_under_half_a_stack_stops_the_run(tmp_path, monkeypatch):
    original, tried = train.train_stack, []

    def alone_and_without_a_store(job, *arguments):
        if job.members[0].parent is None:
            return original(job, *arguments)
        tried.append(len(job.members))
        raise torch.OutOfMemoryError if len(job.members) > 1 else StorageError("no route")

    monkeypatch.setattr(train, "train_stack", alone_and_without_a_store)
    arguments = (sweep_file(tmp_path), "--out", tmp_path / "out", "--in-process")
    assert "stayed out of reach (no route)" in dgsweep("run", *arguments, status=1).stderr
    assert tried == [2, 1]


def test_siblings_share_their_parents_fisher(tmp_path, monkeypatch):
    measured, original = [], quadratic.fisher_information

    def counting(*arguments):
        measured.append(arguments)
        return original(*arguments)

    monkeypatch.setattr(quadratic, "fisher_information", counting)
    run(tmp_path, methods=["ewc"], orderings="all")
    # Three first stages with two children each, and six second stages with one.
    assert len(measured) == 3 + 6


def test_ranked_orderings_follow_the_single_source_runs(tmp_path, trained):
    options = {
        "orderings": ["anti-curriculum", "curriculum"],
        "data": {"name": "demo", "reviews": 200},
    }
    rows = run(tmp_path, methods=["single", "init"], **options)
    assert len(trained) == 3 + 2 * 2
    study = study_of(tmp_path / "out")
    data = study.store.read_manifest()[1].to_pydict()
    domain, label, split = (np.array(data[name]) for name in ("domain", "label", "split"))

    def ease(number):
        record = study.record(study.manifest.trials[number].stages[0])
        right = record.probabilities["final"].argmax(1) == label[record.rows]
        scored = (split == Split.VALIDATION)[record.rows]
        return sum(right[scored & (domain[record.rows] == n)].mean() for n in {0, 1, 2} - {number})

    assert "Anti-curriculum (first seed) is kitchen: " in dgsweep("report", tmp_path / "out").stdout
    hardest_first = [study.manifest.domains[number] for number in sorted(range(3), key=ease)]
    assert [row["ordering"].split(">") for row in rows[3:]] == [hardest_first, hardest_first[::-1]]


def test_resources_that_the_machine_lacks_fail_at_once(tmp_path):
    path = sweep_file(tmp_path, resources={"cpus": 4096})
    result = dgsweep("run", path, "--out", tmp_path / "out", "--in-process", status=2)
    assert "needs 4096 CPUs" in result.stderr


def weights_by_word(folder, monkeypatch, **changes):
    """The weights of every stage, leaves included, with word ids spelt out."""
    folder.mkdir()
    found, original = [], train.StackTrainer._train

    def keeping(self, stack, *arguments):
        report = original(
            self, train.replace(stack, keep_weights=frozenset(stack.keys)), *arguments
        )
        for key in stack.keys:
            weights = safetensors.numpy.load(self._store.weights.read(key))
            del weights["crc32"]
            for name in (name for name in weights if name.endswith(("ids", "seen_words"))):
                weights[name] = (
                    self._shared.tables["vectors"]["word"].take(weights[name]).to_pylist()
                )
            found.append(weights)
        return report

    with monkeypatch.context() as patch:
        patch.setattr(train.StackTrainer, "_train", keeping)
        run(folder, **changes)
    return found


def with_noise_for(target, monkeypatch):
    original, rng = Demo.read, np.random.default_rng(0)

    def noise():
        words = ["".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 3)) for _ in range(30)]
        return Review(target, str(rng.choice(["negative", "positive"])), " ".join(words))

    monkeypatch.setattr(
        Demo, "read", lambda self: [noise() if r.domain == target else r for r in original(self)]
    )


def test_noise_in_place_of_the_target_leaves_the_weights_identical(tmp_path, monkeypatch):
    options = {
        "targets": ["books"],
        "orderings": "anti-curriculum",
        "architectures": [{"name": "cnn", "filters": 4}, *LSTM, "alstm", "te"],
        "methods": ["combined", "init", "ewc", "imm-mean", "imm-mode", "hat"],
    }
    real = weights_by_word(tmp_path / "real", monkeypatch, **options)
    with_noise_for("books", monkeypatch)
    noisy = weights_by_word(tmp_path / "noisy", monkeypatch, **options)
    assert len(real) == 4 * (1 + 3 + 4 * 2 + 3)
    np.testing.assert_equal(noisy, real)
    assert results(tmp_path / "noisy/out") != results(tmp_path / "real/out")


def test_tfidf_sees_nothing_of_the_target(tmp_path, monkeypatch):
    def on_sources(folder):
        folder.mkdir()
        run(folder, targets=["books"], orderings="all", methods=["tfidf"])
        study = study_of(folder / "out")
        record = study.record(study.manifest.trials[0].stages[-1])
        return record.probabilities["final"][study.scorer.domains[record.rows] > 0]

    real = on_sources(tmp_path / "real")
    with_noise_for("books", monkeypatch)
    np.testing.assert_array_equal(on_sources(tmp_path / "noisy"), real)


def test_no_pooled_method_sees_the_target_and_moe_a_sees_only_its_text(tmp_path, monkeypatch):
    blind = [
        name
        for name, kind in METHODS.items()
        if kind.course == "pooled" and kind.access == "none" and not kind.network
    ]
    options = {"targets": ["books"], "orderings": "all", "methods": [*blind, "moe-a"]}
    real = weights_by_word(tmp_path / "real", monkeypatch, **options)
    original = stage_data.StageData.__init__

    def with_flipped_target_labels(self, *arguments):
        original(self, *arguments)
        self._label = np.where(self._domain == 0, 1 - self._label, self._label)

    with monkeypatch.context() as patch:
        patch.setattr(stage_data.StageData, "__init__", with_flipped_target_labels)
        np.testing.assert_equal(weights_by_word(tmp_path / "flipped", monkeypatch, **options), real)
    with_noise_for("books", monkeypatch)
    noisy = weights_by_word(tmp_path / "noisy", monkeypatch, **options)
    np.testing.assert_equal(noisy[:-1], real[:-1])
    assert not np.array_equal(noisy[-1]["backbone.kernel"], real[-1]["backbone.kernel"])
    # The demo has no unlabelled text, so MoE-A read the training split, and is not scored on it.
    assert [row["test_rows"] for row in results(tmp_path / "real/out")[-2:]] == [60, 21]


def test_running_out_of_memory_says_what_to_lower(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr(
        "dgsweep_trainers.architectures.encoder.packed._linear", lambda *_: torch.empty(2**60)
    )
    architectures = [{"name": "encoder", "model": tiny_model()}]
    [row] = run(
        tmp_path, status=1, architectures=architectures, methods="erm", train={"max_tokens": 16}
    )
    assert "out of memory; lower train.batch_size or train.max_tokens" in row["error"]


def test_a_stack_that_lacks_one_parent_waits_until_it_can_train_whole(tmp_path, monkeypatch):
    options = {"orderings": "all", "methods": ["init", "ewc", "hat"], "targets": ["dvd", "kitchen"]}
    run(tmp_path, out="calm", **options)
    original, lost = train.StackTrainer._inheritance, []

    def losing_the_first(trainer, parent, data):
        if not lost:
            lost.append(parent.key)
            trainer._store.weights.discard(lost)
        return original(trainer, parent, data)

    monkeypatch.setattr(train.StackTrainer, "_inheritance", losing_the_first)
    run(tmp_path, **options)
    calm, troubled = (Store(tmp_path / name) for name in ("calm", "out"))
    keys = predictions(tmp_path / "calm").keys()
    stacks = [{key: s.read_record(key).metadata["stack"] for key in keys} for s in (calm, troubled)]
    assert stacks[0] == stacks[1]
    assert predictions(tmp_path / "out") == predictions(tmp_path / "calm")


def test_a_stack_that_trains_again_leaves_its_sound_records_alone(tmp_path, monkeypatch):
    written, write, original = [], Store.write_record, train.StackTrainer.train

    def noting(store, key, record):
        written.append(key)
        write(store, key, record)

    monkeypatch.setattr(Store, "write_record", noting)
    monkeypatch.setattr(train.StackTrainer, "train", lambda *a: original(*a) and original(*a))
    run(tmp_path)
    assert len(written) == len(set(written)) == 5
