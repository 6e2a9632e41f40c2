"""The methods of the causal paper, against DomainBed's values and their own definitions."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import optimize, stats

from dgsweep_trainers.catalog import METHODS
from dgsweep_trainers.generalization.alignment import squared_mmd
from dgsweep_trainers.generalization.erm import Sources
from dgsweep_trainers.generalization.risks import smoothed_quantile
from dgsweep_trainers.training.loop import Loop
from tests.trainers.toys import TARGET, build, examples, on_device, toy_job, train

GOLDEN = json.loads((Path(__file__).parents[1] / "reference/domainbed_values.json").read_text())
EXPECTED = GOLDEN["expected"]
# The settings that DomainBed's values were computed with, where our defaults differ.
DOMAINBED = {
    "irm": {"weight": 100},
    "vrex": {"weight": 10},
    "mmd": {"weight": 1},
    "eqrm": {"lr_factor": 0.02},
}
POOLED = [name for name, kind in METHODS.items() if issubclass(kind, METHODS["erm"])]


def job_for(name, architecture="cnn", train=None, **settings):
    method = METHODS[name](**settings).at_stage(1)
    job = toy_job(architecture, [method], "abc", **{"epochs": 2, "monitor": "loss"} | (train or {}))
    return replace(job, unlabelled=TARGET.texts) if method.access == "unlabelled" else job


def learner_for(name, **settings):
    return build(on_device(job_for(name, **settings), "cpu")).double()


@dataclass
class LoopAt:
    steps_done: int = 99
    total_steps: int = 100
    restarts: tuple = ()

    def restart_optimisers(self, lr_factor=1.0):
        self.restarts += (lr_factor,)

    def stream(self, purpose):
        return np.random.default_rng(0)


def golden(name, **settings):
    learner, given = learner_for(name, **DOMAINBED.get(name, {}) | settings), GOLDEN["inputs"]
    learner.head = torch.nn.Linear(3, 2).double()
    learner.head.load_state_dict(
        {k: torch.tensor(given[k], dtype=float) for k in ("weight", "bias")}
    )
    return learner, Sources(
        torch.tensor(given["features"], dtype=float), torch.tensor(given["labels"])
    )


def random_batch(learner):
    features = torch.randn(3, 6, learner.backbone.width, generator=torch.manual_seed(0)).double()
    return Sources(features, torch.arange(18).view(3, 6) % 2)


def reached(loss, module):
    parameters = list(module.parameters())
    gradients = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
    return any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ERM", {}), ("IRM", {}), ("VREx", {}), ("GroupDRO", {"eta": 0.1}), ("EQRM", {}),
        ("CORAL", {}), ("MMD", {}),
    ],
)  # fmt: skip
def test_losses_and_gradients_are_domainbeds(name, settings):
    learner, batch = golden(name.lower(), **settings)
    loss = learner.loss(batch, LoopAt())
    assert loss.item() == pytest.approx(EXPECTED[name]["loss"], abs=1e-6)
    if "grad_weight" in EXPECTED[name]:
        [gradient] = torch.autograd.grad(loss, learner.head.weight)
        np.testing.assert_allclose(gradient, EXPECTED[name]["grad_weight"], atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("name", "key", "switch", "lr_factor"),
    [
        ("IRM", "loss_before_anneal", 10, 1),
        ("VREx", "loss_before_anneal", 10, 1),
        ("EQRM", "loss_during_burn_in", 50, 1 / 50),
    ],
)
def test_the_objective_switches_once_at_its_share_of_the_run(name, key, switch, lr_factor):
    learner, batch = golden(name.lower())
    loops = [LoopAt(step) for step in (switch - 1, switch, switch + 1)]
    losses = [learner.loss(batch, loop).item() for loop in loops]
    assert losses == pytest.approx([EXPECTED[name][key], *[EXPECTED[name]["loss"]] * 2], abs=1e-6)
    assert [loop.restarts for loop in loops] == [(), (lr_factor,), ()]


def test_groupdro_weights_persist():
    learner, batch = golden("groupdro", eta=0.1)
    for key in ("q_after_one_step", "q_after_two_steps_same_risks"):
        learner.loss(batch, LoopAt())
        np.testing.assert_allclose(learner.log_q.exp(), EXPECTED["GroupDRO"][key], atol=1e-6)


def test_irm_penalty_can_be_negative_and_is_zero_for_zero_logits():
    learner, batch = golden("irm")
    logits = learner.logits(batch.features)
    each = [learner.penalty(logits[[d]], batch.labels[[d]]).item() for d in range(3)]
    assert each == pytest.approx(EXPECTED["IRM"]["penalty_per_domain"], abs=1e-6)
    assert learner.penalty(torch.zeros_like(logits), batch.labels) == 0


def test_vrex_divides_by_the_number_of_sources():
    right = torch.tensor([-0.2, -0.5, -0.8], dtype=float).exp().view(3, 1)
    logits = torch.stack([right, 1 - right], dim=-1).log()
    assert learner_for("vrex").penalty(logits, torch.zeros(3, 1).long()).item() == pytest.approx(
        0.06
    )


def test_the_smoothed_quantile():
    values = torch.tensor([0.2, 0.5, 0.8], dtype=float)
    assert smoothed_quantile(values, 0.5).item() == pytest.approx(0.5)
    assert smoothed_quantile(values, 0.75).item() == pytest.approx(0.7526, abs=1e-4)
    root = optimize.brentq(
        lambda t: stats.norm.cdf(t, values, 1.06 * 0.3 / 3**0.2).mean() - 0.9, 0, 9
    )
    assert smoothed_quantile(values, 0.9).item() == pytest.approx(root)
    equal = torch.full([3], 0.4, requires_grad=True)
    smoothed_quantile(equal, 0.75).backward()
    assert equal.grad.sum().item() == pytest.approx(1)


def test_coral_and_mmd_gaps():
    x = torch.randn(5, 4, generator=torch.manual_seed(0)).double()
    assert learner_for("coral").gap(x, x + 3).item() == pytest.approx(9)
    assert learner_for("mmd").gap(x, x).item() == pytest.approx(0, abs=1e-12)
    assert learner_for("mmd").gap(x[:1], x[:1] + 1e4).item() == 2 * 7
    assert squared_mmd(x[:1], x[:1] + 1, [0.5]).item() == pytest.approx(2 - 2 * math.exp(-2))


def test_mixup_blends_neighbours_in_a_ring():
    learner, batch = golden("mixup", alpha=2)
    draws = np.random.default_rng(0)
    ring, shares, total = draws.permutation(3), draws.beta(2, 2, 3), 0
    for i, j, share in zip(ring, [*ring[1:], ring[0]], shares, strict=True):
        logits = learner.head(share * batch.features[i] + (1 - share) * batch.features[j])
        first, second = (torch.nn.functional.cross_entropy(logits, batch.labels[d]) for d in (i, j))
        total += (share * first + (1 - share) * second).item() / 3
    assert learner.loss(batch, LoopAt()).item() == pytest.approx(total)


def kernel_after(name, **settings):
    return train(job_for(name, **settings))[0].weights["backbone.kernel"]


@pytest.mark.parametrize(
    ("name", "off", "on", "baseline"),
    [
        ("irm", {"weight": 0}, {"weight": 1}, "erm"),
        ("vrex", {"weight": 0}, {"weight": 1}, "erm"),
        ("groupdro", {"eta": 0}, {"eta": 1}, "erm"),
        ("eqrm", {"burn_in": 1}, {"burn_in": 0.2}, "erm"),
        ("mixup", {"alpha": 0}, {"alpha": 1}, "erm"),
        ("coral", {"weight": 0}, {"weight": 1}, "erm"),
        ("mmd", {"weight": 0}, {"weight": 1}, "erm"),
        ("dann", {"weight": 0, "beta1": 0.9, "beta2": 0.999}, {"weight": 1}, "erm"),
        ("causal", {"without": "both"}, {"without": "specific"}, "erm"),
        ("moe-a", {"alignment": 0}, {"alignment": 1}, "moe"),
    ],
)
def test_a_zero_weight_is_the_baseline_and_a_positive_one_is_not(name, off, on, baseline):
    plain = kernel_after(baseline)
    torch.testing.assert_close(kernel_after(name, **off), plain, atol=1e-9, rtol=0)
    assert not torch.allclose(kernel_after(name, **off | on), plain, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "off", "on"),
    [
        ("causal", {"alpha": 0, "beta": 0}, {"alpha": 1}),
        ("causal", {"alpha": 0, "beta": 0}, {"beta": 10}),
        ("causal", {"beta": 10}, {"square": "example"}),
        ("moe", {"weight": 0, "entropy": 0}, {"weight": 1}),
        ("moe", {"weight": 0, "entropy": 0}, {"entropy": 1}),
        ("dann", {}, {"gradient_penalty": 10}),
        ("dann", {}, {"discriminator_steps": 3}),
    ],
)
def test_each_further_setting_changes_the_update(name, off, on):
    assert not torch.allclose(kernel_after(name, **off | on), kernel_after(name, **off), atol=1e-5)


def test_fish_keeps_its_share_of_a_round_of_steps():
    def first_step(name, **settings):
        learner = learner_for(name, **settings)
        loop, batch = Loop(learner.train()), learner.job.train[learner.batches(0, 0)[0][None]]
        for part in (
            [batch] if name == "fish" else [batch[batch.domains == d][None] for d in range(3)]
        ):
            learner.step(part, loop)
        return learner.backbone.kernel

    start, round_robin = learner_for("erm").backbone.kernel, first_step("erm")
    for share in (0, 0.5, 1):
        torch.testing.assert_close(
            first_step("fish", meta_lr=share), start.lerp(round_robin, share)
        )


def test_a_discriminator_step_leaves_the_encoder_and_starts_uninformed():
    learner = learner_for("dann")
    loop, before = Loop(learner.train()), {n: p.clone() for n, p in learner.named_parameters()}
    features = learner.encode(learner.job.train[learner.batches(0, 0)[0][None]]).features
    loop.update(learner.discriminator_loss(features), "discriminator")
    for name, parameter in learner.named_parameters():
        assert torch.equal(parameter, before[name]) != name.startswith("discriminator")
    for parameter in learner.discriminator[-1].parameters():
        parameter.data.zero_()
    assert learner.discriminator_loss(features).item() == pytest.approx(math.log(3))


def test_the_backdoor_averages_probabilities_and_not_logits():
    learner = learner_for("causal")
    learner.sources, width = 2, learner.backbone.width
    learner.domain_embeddings.data = torch.tensor([[math.log(9)], [0.0]]).double().expand(2, width)
    learner.backdoor_head.weight.data.zero_()[1, -1] = 1
    learner.backdoor_head.bias.data.zero_()
    assert -learner.backdoor(torch.ones(1, width).double())[0, 1].item() == pytest.approx(
        0.3567, abs=1e-4
    )


def test_the_backdoor_ignores_the_order_of_domains_and_equal_ones_are_one_softmax():
    learner = learner_for("causal")
    m, embeddings = random_batch(learner).features[0], learner.domain_embeddings.data
    before = learner.backdoor(m)
    learner.domain_embeddings.data = embeddings.flip(0)
    torch.testing.assert_close(learner.backdoor(m), before)
    learner.domain_embeddings.data = embeddings[[0, 0, 0]]
    single = learner.backdoor_head(torch.cat([m, embeddings[[0] * len(m)]], 1)).log_softmax(-1)
    torch.testing.assert_close(learner.backdoor(m), single)


def test_the_causal_loss_is_the_papers_sum():
    learner = learner_for("causal", alpha=2, beta=3)
    batch, ce = random_batch(learner), torch.nn.functional.cross_entropy
    h, y, d = batch.features.flatten(0, 1), batch.labels.flatten(), torch.arange(18) // 6
    m_inv, m_spc = learner.invariant(h), learner.specific(h)
    each = [torch.cat([m_inv, e.expand_as(m_inv)], 1) for e in learner.domain_embeddings]
    p_back = sum(learner.backdoor_head(pair).softmax(1) for pair in each) / 3
    l_back, l_cls = -p_back[range(18), y].log().mean(), ce(learner.invariant_head(m_inv), y)
    l_rest = ce(learner.logits(m_inv + m_spc), y) + ce(learner.domain_head(m_spc), d)
    expected = l_rest + l_cls + 2 * l_back + 3 * (l_cls - l_back) ** 2
    torch.testing.assert_close(learner.loss(batch, LoopAt()), expected)


def test_each_causal_branch_learns_from_its_own_terms():
    learner = learner_for("causal")
    terms = learner.terms(random_batch(learner))
    branches = (learner.invariant, learner.specific)
    assert [reached(terms["specific"], branch) for branch in branches] == [False, True]
    assert [reached(terms["backdoor"], branch) for branch in branches] == [True, False]
    assert [reached(terms["joint"], branch) for branch in branches] == [True, True]


def test_the_ablations():
    assert torch.equal(
        kernel_after("causal", without="invariant"), kernel_after("causal", alpha=0, beta=0)
    )
    learner = learner_for("causal", without="specific")
    assert set(learner.terms(random_batch(learner))) == {"classification", "backdoor", "adjustment"}
    for without, same in (("specific", True), ("nothing", False)):
        found = train(job_for("causal", without=without))[0].probabilities
        assert np.array_equal(found["final"], found["invariant"]) == same


def test_moe_matches_its_definition():
    learner = learner_for("moe", rank=2)
    batch = random_batch(learner)
    h, y, expected = batch.features, batch.labels, 0
    for i in range(3):
        gaps = [
            [((h[i] - h[j][y[j] == c].mean(0)) @ learner.metrics[j, c]).norm(dim=1) for c in (0, 1)]
            for j in range(3)
        ]
        a = torch.stack([(plus - minus).abs() for minus, plus in gaps]).clamp(0.01, 2).softmax(0)
        p = torch.stack([expert(h[i]).softmax(1)[range(6), y[i]] for expert in learner.experts])
        rest = [j for j in range(3) if j != i]
        mixture = (a[rest] * p[rest]).sum(0) / a[rest].sum(0)
        expected += -p[i].log().mean() - 0.8 * mixture.log().mean() - 0.1 * (a * a.log()).sum()
    torch.testing.assert_close(learner.loss(batch, LoopAt()), expected)


def test_moe_without_weights_is_separate_experts_and_a_source_does_not_vouch_for_itself():
    learner = learner_for("moe", weight=0, entropy=0)
    batch = random_batch(learner)
    own = torch.stack(
        [expert(h) for expert, h in zip(learner.experts, batch.features, strict=True)]
    )
    torch.testing.assert_close(
        learner.loss(batch, LoopAt()), learner.risks(own, batch.labels).sum()
    )
    learner = learner_for("moe")
    # With zero features, a source's texts can reach no expert's weights.
    only_first = replace(batch, features=batch.features * torch.tensor([1, 0, 0]).view(3, 1, 1))
    weights = [expert.weight for expert in learner.experts]
    gradients = torch.autograd.grad(learner.terms(only_first)["mixture"], weights)
    assert [bool(gradient.any()) for gradient in gradients] == [False, True, True]


def test_identical_experts_mix_to_any_one_of_them():
    learner = learner_for("moe").eval()
    for expert in learner.experts:
        expert.load_state_dict(learner.experts[0].state_dict())
    learner.before_evaluation()
    one = learner.experts[0](learner.features(TARGET.texts[None])).log_softmax(-1)
    torch.testing.assert_close(learner.outputs(TARGET.texts[None])["final"], one)


@pytest.mark.parametrize("name", POOLED)
def test_every_method_copes_with_three_classes_uneven_sources_and_a_missing_class(name):
    everything = examples("abc", 30, classes=3)
    lacks_class = (everything.domains == 1) & (everything.labels == 2)
    kept = ~lacks_class & ((everything.domains != 2) | (np.arange(90) % 30 < 3))
    job = replace(job_for(name, "lstm", train={"classes": 3}), train=everything[kept])
    for rows in build(job).batches(0, 0):
        assert job.train.domains[rows].tolist() == [0] * 8 + [1] * 8 + [2] * 8
    [outcome] = train(job)
    assert outcome.error is None
    np.testing.assert_allclose(outcome.probabilities["final"].sum(axis=1), np.ones(12))


@pytest.mark.parametrize("name", POOLED)
def test_every_method_follows_the_device(name):
    learner = build(on_device(job_for(name, train={"epochs": 1}), "meta"))
    Loop(learner).train_epoch()
    assert all(tensor.is_meta for tensor in learner.stacked())
