"""Frozen word vectors and word dropout."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from dgsweep_trainers.examples import PAD
from dgsweep_trainers.job import Member
from dgsweep_trainers.sequential.settings import EWC, HAT, IMMMode, Init, Replay
from dgsweep_trainers.state.weights import WORD_IDS
from tests.helpers import dgsweep, plan, run
from tests.trainers.toys import SHAPES, build, toy_job, train, train_chain

every_architecture = pytest.mark.parametrize("architecture", SHAPES)


@every_architecture
@pytest.mark.parametrize("method", [Init(), EWC(), IMMMode(), HAT()], ids=lambda m: m.name)
def test_frozen_vectors_train_as_ones_whose_gradient_is_dropped(architecture, method, monkeypatch):
    frozen = train_chain(architecture, method, "ab", shape={"frozen_vectors": True})[-1][1]
    free = train_chain(architecture, method, "ab")[-1][1]
    monkeypatch.setattr(torch.Tensor, "register_hook", _unless_of_words(torch.Tensor.register_hook))
    held = train_chain(architecture, method, "ab")[-1][1]
    assert frozen.weights[WORD_IDS].tolist() == [PAD]
    np.testing.assert_allclose(frozen.probabilities["final"], held.probabilities["final"])
    assert not np.allclose(frozen.probabilities["final"], free.probabilities["final"])


def _unless_of_words(register):
    return lambda tensor, hook: None if hook.__name__ == "add_to_table" else register(tensor, hook)


@every_architecture
def test_a_dropped_word_reads_as_one_without_a_vector(architecture):
    job = toy_job(architecture, [Init()], shape={"word_dropout": 0.3})
    learner, texts = build(job), job.train.texts[np.arange(22)[None]]
    learner.backbone.reseed([5])
    words = learner.backbone.prepare(texts)
    read = words.ids.ravel()[words.positions.cpu()][~words.padding.cpu()]
    is_dropped = read != texts.packed()
    assert 0.15 < is_dropped.mean() < 0.45
    assert (read[is_dropped] == PAD).all()

    dropped = learner(words)
    blanked = replace(texts, values=read)
    torch.testing.assert_close(dropped, learner.eval()(learner.backbone.prepare(blanked)))
    whole = learner.backbone.prepare(texts)
    assert (whole.ids.ravel()[whole.positions.cpu()] == texts.padded()).all()


def test_each_seed_drops_its_own_words_in_any_stack():
    members, shape = [Member(Init(), seed) for seed in (0, 1)], {"word_dropout": 0.3}
    together = train(toy_job("lstm", members, shape=shape))
    for member, outcome in zip(members, together, strict=True):
        [alone] = train(toy_job("lstm", [member], shape=shape))
        np.testing.assert_allclose(outcome.probabilities["final"], alone.probabilities["final"])


def test_they_enter_a_key_only_when_used_and_are_exported(tmp_path):
    plain = {"name": "cnn", "filters": 4}
    methods = [Replay.name, "mixup", {"name": "ewc", "fisher": "per-batch"}]
    run(tmp_path, methods=methods)
    unused = plain | {"frozen_vectors": False, "word_dropout": 0}
    assert plan(tmp_path, methods=methods, architectures=[unused])["stages_to_train"] == 0
    used = {"methods": methods, "architectures": [plain | {"frozen_vectors": True}]}
    assert plan(tmp_path, **used)["stages_done"] == 0
    used["architectures"][0]["word_dropout"] = 0.2
    run(tmp_path, **used)
    dgsweep("export", tmp_path / "out", "--to", tmp_path / "model")
