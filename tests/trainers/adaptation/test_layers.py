"""The fast layers against plain torch, one text at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from dgsweep_trainers.adaptation.convolution import PooledConvolution
from dgsweep_trainers.adaptation.frequent_words import FrequentWords, Tokens
from dgsweep_trainers.adaptation.lane_lstm import LaneLSTM, lay_out
from dgsweep_trainers.devices.runtime import Runtime
from dgsweep_trainers.examples import PAD, Examples
from tests.trainers.adaptation.jobs import assert_same_function, job_of, small, texts_of
from tests.trainers.toys import VECTORS

LENGTHS = np.array([3, 12, 1, 5, 2, 6, 11, 1])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def runtime(precision="float64"):
    return Runtime.choose(torch.device("cpu"), precision)


def test_the_convolution_is_conv1d_then_relu_then_max():
    layer = PooledConvolution(runtime(), 4, 7, deviation=1).double()
    rows = torch.randn(32, 4, dtype=torch.float64, requires_grad=True)
    tokens = Tokens(rows, np.random.default_rng(0).integers(32, size=LENGTHS.sum()), LENGTHS)
    plain = [
        F.conv1d(text.T, layer.kernel.permute(2, 0, 1), layer.bias, padding="same").relu().amax(1)
        for text in tokens.spread().split(LENGTHS.tolist())
    ]
    assert_same_function(layer(tokens), torch.stack(plain), [rows, *layer.parameters()])


def plain_states(layer, inputs):
    lstm = torch.nn.LSTM(4, 3, bidirectional=len(layer.directions) == 2)
    weights = {}
    for suffix, part in zip(("l0", "l0_reverse"), layer.directions, strict=False):
        weights |= {f"weight_ih_{suffix}": part.projection, f"weight_hh_{suffix}": part.recurrent}
        weights |= {f"bias_ih_{suffix}": part.bias, f"bias_hh_{suffix}": part.bias * 0}
    texts = inputs.split(LENGTHS.tolist())
    return torch.cat([torch.func.functional_call(lstm, weights, text)[0] for text in texts])


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("directions", [1, 2])
def test_texts_that_share_a_lane_do_not_affect_each_other(directions, precision):
    assert lay_out(LENGTHS)[1:] == (12, 4)
    dtype = getattr(torch, precision)
    layer = LaneLSTM(runtime(precision), 4, 3, directions).to(dtype)
    inputs = torch.randn(LENGTHS.sum(), 4, dtype=dtype, requires_grad=True)
    ours, theirs = layer(inputs, LENGTHS), plain_states(layer, inputs)
    assert_same_function(ours, theirs, [inputs, *layer.parameters()])


def test_lanes_hold_in_bfloat16():
    layer = LaneLSTM(runtime("bfloat16"), 4, 3, directions=2)
    inputs = torch.randn(LENGTHS.sum(), 4, requires_grad=True)
    results = layer(inputs, LENGTHS).float(), plain_states(layer, inputs)
    torch.testing.assert_close(*results, atol=0.02, rtol=0)
    slopes = (torch.autograd.grad(states.sum(), inputs) for states in results)
    torch.testing.assert_close(*slopes, atol=0.05, rtol=0)


def table_of_two_words(**options):
    train = Examples(texts_of([9, 7, 9], [7, 8, 9]), np.arange(2), np.zeros(2, dtype=int))
    job = replace(job_of(small("das", adapt=False)), train=train)
    return FrequentWords(job, limit=2, **options).to(job.runtime.device)


def test_a_rare_or_unseen_word_keeps_its_first_vector():
    table, words = table_of_two_words(), [3, 7, 8, 9, 50]
    table.rows.data += 1
    found = table(texts_of(words)).spread()
    moves = found.detach().cpu().numpy() - VECTORS[words]
    np.testing.assert_allclose(moves.mean(axis=1), [0, 1, 0, 1, 0])
    found.sum().backward()
    assert (table.rows.grad.to_dense() == 1).all()


def test_texts_without_words_do_not_give_padding_a_vector():
    job = job_of(small("das", adapt=False))
    table = FrequentWords(replace(job, source_text=texts_of([PAD])), limit=100)
    table.to(job.runtime.device)
    table.rows.data += 1
    assert not table(texts_of([PAD])).rows.any()


def test_without_vectors_the_other_words_share_a_row():
    table = table_of_two_words(random_size=4)
    assert table(texts_of([3, 7, 8, 9, 50])).spread().equal(table.rows[[2, 0, 2, 1, 2]])
