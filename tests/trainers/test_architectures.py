import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgsweep_trainers.architectures.word_level.attention import Attention, Piece
from dgsweep_trainers.architectures.word_level.layers import Dropout, keep_mask
from dgsweep_trainers.architectures.word_level.recurrence import Recurrence
from dgsweep_trainers.catalog import ARCHITECTURES
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.sequential.settings import Init
from dgsweep_trainers.settings import TrainSettings
from tests.trainers.toys import SHAPES, TARGET, VECTORS, build, on_device, toy_job, train


@pytest.mark.parametrize("architecture", SHAPES)
def test_padding_changes_no_prediction(architecture):
    learner = build(toy_job(architecture, [Init()])).eval()
    together = learner.evaluate(learner.outputs, TARGET.texts)["final"][0]
    for row in range(len(TARGET)):
        alone = learner.evaluate(learner.outputs, TARGET.texts[row : row + 1])["final"][0, 0]
        np.testing.assert_allclose(alone, together[row], atol=1e-12)


@pytest.mark.parametrize("architecture", SHAPES)
def test_bfloat16_stays_close_to_float64(architecture):
    exact, rounded = (
        train(toy_job(architecture, [Init()], precision=precision, lr=0.003))[0].probabilities
        for precision in ("float64", "bfloat16")
    )
    assert 0 < np.abs(exact["final"] - rounded["final"]).max() < 0.03


def test_only_the_training_words_are_parameters():
    job = toy_job("cnn", [Init()])
    trained_words = {0, *job.train.texts.packed().tolist()}
    assert build(job).backbone.table.rows.shape[1] == len(trained_words) < len(VECTORS)


def test_attention_sums_to_one_over_each_text():
    [outcome] = train(toy_job("alstm", [Init()]), attention=TARGET.texts)
    assert [len(weights) for weights in outcome.attention] == TARGET.texts.lengths.tolist()
    np.testing.assert_allclose([sum(weights) for weights in outcome.attention], 1)


def test_the_recurrence_has_the_right_gradient():
    torch.manual_seed(0)
    inputs = [
        torch.randn(s, dtype=torch.float64).requires_grad_() for s in ((4, 2, 3, 8), (2, 2, 8))
    ]
    assert torch.autograd.gradcheck(Recurrence.apply, inputs)


def test_attention_has_the_right_gradient_under_dropout():
    torch.manual_seed(0)
    paddings = [torch.arange(3) >= torch.tensor([[3, 2], [3, 3]])[..., None], torch.zeros(2, 1, 2)]
    pieces, dropout = [Piece(0, paddings[0]), Piece(6, paddings[1].bool())], Dropout(0.3)

    def attend(qkv):
        dropout.reseed([1, 2])
        return Attention.apply(qkv, pieces, 2, dropout.mask)

    qkv = torch.randn(2, 8, 12, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(attend, [qkv])
    assert not torch.allclose(attend(qkv), Attention.apply(qkv, pieces, 2, lambda _: None))


def test_dropout_masks_look_like_independent_draws():
    dropout, ones = Dropout(0.1), torch.ones(1, 4000, 50)
    dropout.reseed([1])
    first, second = (dropout(ones)[0].numpy() for _ in range(2))
    np.testing.assert_allclose((first == 0).mean(axis=0), 0.1, atol=0.02)
    assert first.mean() == pytest.approx(1, abs=0.01)
    # Between units, between neighbouring rows, and between draws.
    columns = np.concatenate([first, np.roll(first, 1, axis=0), second], axis=1)
    assert np.abs(np.corrcoef(columns.T) - np.eye(150)).max() < 0.08


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_at_its_rate_in_every_part_of_a_draw(rate):
    mask = keep_mask(torch.empty(50_000, 4), rate, torch.Generator().manual_seed(0))
    np.testing.assert_allclose((mask == 0).float().mean(0), rate, atol=0.01)
    assert mask.mean().item() == pytest.approx(1, abs=0.01)


def test_members_share_dropout_masks_only_with_their_seed():
    dropout = Dropout(0.5)
    dropout.reseed([1, 2, 1])
    first, second, third = dropout(torch.ones(3, 100))
    assert torch.equal(first, third)
    assert not torch.equal(first, second)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cnn", (30, 16, 0.001)),
        ("lstm", (25, 15, 0.001)),
        ("alstm", (30, 35, 0.0081)),
        ("te", (30, 35, 0.001)),
    ],
)
def test_the_defaults_are_the_papers(name, expected):
    settings = TrainSettings(**ARCHITECTURES[name].train_defaults)
    assert (settings.epochs, settings.batch_size, settings.lr) == expected
    assert (settings.max_tokens, settings.patience) == (40, 10)


@given(
    st.lists(st.lists(st.integers(1, 99), min_size=1, max_size=9), min_size=1), st.integers(1, 9)
)
def test_texts_agree_with_lists(rows, limit):
    lengths = np.array([len(row) for row in rows])
    texts = Texts(np.concatenate(rows), np.cumsum(lengths) - lengths, lengths).truncated(limit)
    expected = [row[:limit] for row in reversed(rows)]
    assert texts[::-1].packed().tolist() == [token for row in expected for token in row]
    assert [[token for token in row if token] for row in texts[::-1].padded()] == expected
    assert sorted(np.concatenate(list(texts.by_length(12)))) == list(range(len(rows)))


def gradient_penalty(learner):
    batch = learner.job.train[np.arange(6)[None]]
    loss = learner.cross_entropy(learner(learner.backbone.prepare(batch.texts)), batch).sum()
    weights = [p for p in learner.parameters() if p is not learner.backbone.word_vectors()]
    gradients = torch.autograd.grad(loss, weights, create_graph=True)
    return sum(gradient.square().sum() for gradient in gradients), weights


@pytest.mark.parametrize("architecture", ["cnn", "lstm", "alstm"])
def test_second_derivatives_agree_with_finite_differences(architecture):
    learner = build(on_device(toy_job(architecture, [Init()]), "cpu")).eval()
    penalty, weights = gradient_penalty(learner)
    slopes = torch.autograd.grad(penalty, weights)
    for weight, slope in zip(weights, slopes, strict=True):
        weight.data += 1e-7 * slope
    rise = (gradient_penalty(learner)[0] - penalty).item()
    assert rise == pytest.approx(1e-7 * sum(s.square().sum().item() for s in slopes), rel=1e-4)


@pytest.mark.parametrize("architecture", ["te", "lstm"])
def test_a_hand_written_backward_pass_refuses_second_derivatives(architecture, monkeypatch):
    monkeypatch.setattr(
        "dgsweep_trainers.architectures.word_level.lstm.suits_library", lambda weight: False
    )
    with pytest.raises(ValueError, match="has no second derivatives"):
        gradient_penalty(build(toy_job(architecture, [Init()])).eval())
