"""What all five methods and their controls must do."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from dgsweep.planning.stage_data import StageData
from dgsweep_trainers.examples import Examples
from dgsweep_trainers.job import Member, Request
from dgsweep_trainers.training.checkpoint import Checkpoints
from dgsweep_trainers.training.stack import train_stack
from tests.helpers import dgsweep, predictions, run
from tests.trainers.adaptation.jobs import SMALL, job_of, jobs_of, small, started, texts_of
from tests.trainers.toys import TARGET, VECTORS, WORDS, on_device, same_weights, train

METHODS = [small(name, adapt=adapt) for name in SMALL for adapt in (True, False)]
VARIANTS = [*METHODS, small("pblm", rounds=2, classifier="lstm")]


def each_of(methods):
    return pytest.mark.parametrize("method", methods, ids=lambda m: m.at_stage(1).name)


def sweep():
    entries = [{"name": m.name, "label": str(n)} | m.model_dump() for n, m in enumerate(VARIANTS)]
    return {
        "sources": ["books", "dvd"],
        "orderings": "all",
        "methods": entries,
        "train": {"epochs": 2, "lr": 0.02, "batch_size": 40},
    }


def test_shuffled_target_labels_change_no_prediction(tmp_path, monkeypatch):
    rows = run(tmp_path, "real", **sweep())
    original = StageData.__init__

    def with_shuffled_kitchen(self, *arguments):
        original(self, *arguments)
        labels, kitchen = self._label.copy(), self._domain == 3
        labels[kitchen] = np.random.default_rng(0).permutation(labels[kitchen])
        assert (labels != self._label).any()
        self._label = labels

    monkeypatch.setattr(StageData, "__init__", with_shuffled_kitchen)
    run(tmp_path, "shuffled", **sweep())
    assert predictions(tmp_path / "shuffled") == predictions(tmp_path / "real")
    reading = {row["method"] for row in rows if row["access"] == "unlabelled"}
    assert reading == {"pblm", "blse", "das", "acan"}
    assert all(row["access"] == "none" for row in rows if '"adapt": false' in row["settings"])


def test_the_preset_has_every_pair_and_shares_each_control_among_its_targets(tmp_path):
    found = json.loads(dgsweep("plan", "sda-baselines", "--json", "--out", tmp_path).stdout)
    pairs, domains, seeds = 12, 4, 5
    assert found["trials"] == seeds * 2 * (4 * pairs + domains)
    # PBLM is two stages.
    assert found["stages"] == seeds * (5 * pairs + 6 * domains)


def cued(count, domains):
    """Texts of three classes, in which words 1 + c and 4 + c give class c away."""
    labels, rng = np.arange(count) % 3, np.random.default_rng(count)
    rows = [[rng.integers(15, 20), *[1 + label, 4 + label] * 2] for label in labels]
    return Examples(texts_of(*rows), labels, np.arange(count) * domains // count)


@each_of(VARIANTS)
def test_three_classes_are_learnt(method):
    options = {"epochs": 12, "batch_size": 18, "lr": 0.05, "monitor": "loss"}
    wider = {"filters": 24, "hidden": 12, "dropout": 0}
    method = type(method)(**{key: wider.get(key, value) for key, value in method})
    domains = 1
    if method.name == "dsr":
        domains, options = 3, options | {"lr": 0.3}
    data = {"train": cued(36, domains), "validation": cued(18, domains)}
    *_, job = jobs_of(method, classes=3, data=data, target=cued(24, 1).texts, **options)
    unseen = cued(30, 1)
    [outcome] = train_stack(job, [Request(scored=unseen.texts)])
    assert (outcome.probabilities["final"].argmax(1) == unseen.labels).mean() > 0.9


@each_of([method for method in METHODS if method.at_stage(1).access == "none"])
def test_the_targets_vocabulary_changes_no_weight_of_a_method_without_access(method):
    job = job_of(method, epochs=1)

    def respelt(part):
        return replace(part, texts=replace(part.texts, values=2 * part.texts.values))

    # A new word now stands between any two of the source's.
    vectors = np.random.default_rng(1).normal(size=(2 * WORDS, 6))
    vectors[::2] = VECTORS
    parts = {"train": respelt(job.train), "validation": respelt(job.validation)}
    [before], [after] = train(job), train(replace(job, vectors=vectors, vocabulary=120, **parts))
    assert same_weights(before.weights, after.weights)


@each_of([method for method in VARIANTS if method.adapt])
def test_every_stage_resumes_at_any_step_with_the_same_result(method):
    requests = [Request(scored=TARGET.texts, weights=True)]
    for job in jobs_of(method, epochs=3, batch_size=12):
        saved = [None]
        checkpoints = Checkpoints(lambda saved=saved: saved[-1], saved.append, seconds=0)
        [unbroken] = train_stack(job, requests, checkpoints=checkpoints)
        epoch = (len(saved) - 1) // 3
        for cut in (2 * epoch, epoch + 1):
            del saved[cut + 1 :]
            [resumed] = train_stack(job, requests, checkpoints=checkpoints)
            assert resumed.diagnostics["resumed_at_step"] == cut
            assert same_weights(resumed.weights, unbroken.weights)
            assert resumed.curve == unbroken.curve
            np.testing.assert_equal(resumed.probabilities, unbroken.probabilities)


@each_of(VARIANTS)
def test_parameters_and_buffers_are_all_that_prediction_needs(method):
    *_, job = jobs_of(method, epochs=1)
    trained, loop = started(job)
    loop.run()
    count = 4 * len(job.domains)
    stub = Examples(texts_of(*[[1]] * count), np.arange(count) % 2, np.arange(count) // 4)
    texts = {"train": stub, "validation": stub, "unlabelled": stub.texts, "source_text": None}
    rebuilt, _ = started(replace(job, members=(Member(job.members[0].method, 1),), **texts))
    saved = trained.state_dict()
    for name, tensor in rebuilt.state_dict(keep_vars=True).items():
        tensor.data = saved[name]
    results = (each.eval().evaluate(each.outputs, TARGET.texts) for each in (trained, rebuilt))
    np.testing.assert_equal(*results)


@each_of(METHODS)
def test_a_prediction_does_not_depend_on_the_rest_of_its_batch(method):
    learner, _ = started(job_of(method, position=method.phases()))
    together = learner.eval().evaluate(learner.outputs, TARGET.texts)["final"]
    alone = [learner.evaluate(learner.outputs, TARGET.texts[n : n + 1])["final"] for n in range(12)]
    np.testing.assert_allclose(together, np.concatenate(alone, axis=1))


@each_of(METHODS)
def test_class_weights_reach_the_supervised_loss(method):
    job = job_of(method, position=method.phases(), epochs=1)
    job = replace(job, train=replace(job.train, labels=(np.arange(len(job.train)) % 5 == 0) * 1))
    weighted = replace(job, settings=job.settings.model_copy(update={"class_weights": True}))
    assert not same_weights(train(job)[0].weights, train(weighted)[0].weights)


@each_of([method for method in VARIANTS if method.adapt])
def test_every_tensor_follows_the_device(method, monkeypatch):
    """Meta tensors stand in for a GPU's: mixing them with the CPU's raises, as does reading one."""
    jobs = jobs_of(method, epochs=1, batch_size=32)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda t: torch.zeros(t.shape, dtype=t.dtype))
    # Meta tensors cannot be sparse.
    monkeypatch.setattr(torch.nn.functional, "embedding", lambda ids, rows, sparse: rows[ids])

    def adagrad_without_meta_kernel(*lists, **numbers):
        assert all(tensor.is_meta for tensors in lists for tensor in tensors)

    monkeypatch.setattr(torch, "_fused_adagrad_", adagrad_without_meta_kernel)
    for job in jobs:
        learner, loop = started(on_device(job, "meta"))
        loop.epoch = 1
        loop.train_epoch()
        assert all(tensor.is_meta for tensor in learner.stacked())
        assert learner.eval().evaluate(learner.outputs, TARGET.texts)["final"].shape == (1, 12, 2)
