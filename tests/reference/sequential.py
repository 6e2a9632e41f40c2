"""The sequential methods as their papers write them: autograd, torch.optim, one example a time.

This is also the benchmarks' baseline, so it is written as a careful researcher would write it.
"""

import copy
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Data:
    """Labelled texts, padded once."""

    tokens: torch.Tensor
    lengths: torch.Tensor
    labels: torch.Tensor

    @classmethod
    def of(cls, examples):
        return cls(*tensors(examples))

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, rows):
        return Data(self.tokens[rows], self.lengths[rows], self.labels[rows])

    def to(self, device):
        return Data(self.tokens.to(device), self.lengths.to(device), self.labels.to(device))

    def pieces(self, size):
        return [self[start : start + size] for start in range(0, len(self), size)]


@dataclass(frozen=True)
class Stage:
    settings: Any
    train: Data
    validation: Data
    # From an epoch to the rows of each of its steps.
    batches: Callable


class Engine:
    """Eager float32. The benchmarks override these to time them, or to turn PyTorch's flags on."""

    fused = None
    evaluation_batch = 64

    def phase(self, name):
        return nullcontext()

    def logits(self, network, data, gates=None):
        return network(data.tokens, data.lengths, gates)

    def objective(self, network, data, gates=None, anchor=None, stiffness=None):
        loss = network.loss(self.logits(network, data, gates), data.labels)
        return loss + self.penalty(trainable(network), anchor, stiffness) if stiffness else loss

    def penalty(self, parameters, anchor, stiffness):
        """`stiffness` is one number, or a tensor for each parameter."""
        squares = {name: (p - anchor[name]).square() for name, p in parameters.items()}
        if isinstance(stiffness, dict):
            return sum((stiffness[name] * square).sum() for name, square in squares.items()) / 2
        return stiffness * sum(square.sum() for square in squares.values()) / 2

    @torch.no_grad()
    def scores(self, network, data, gates=None):
        pieces = data.pieces(self.evaluation_batch)
        return torch.cat([self.logits(network, piece, gates) for piece in pieces])


PLAIN = Engine()


def tensors(examples):
    texts = examples.texts
    return tuple(torch.tensor(a).long() for a in (texts.padded(), texts.lengths, examples.labels))


def trainable(network):
    return {name: p for name, p in network.named_parameters() if p.requires_grad}


def snapshot(network):
    return {name: p.detach().clone() for name, p in trainable(network).items()}


def fisher(network, data, batch_size=1, engine=PLAIN):
    network.eval()
    for module in network.modules():
        # cuDNN's LSTM has a backward pass only in training mode. It has no dropout here.
        if isinstance(module, torch.nn.LSTM):
            module.train()
    with engine.phase("fisher"):
        parameters, pieces = trainable(network), data.pieces(batch_size)
        total = {name: torch.zeros_like(p) for name, p in parameters.items()}
        for piece in pieces:
            # Freeing one table-sized gradient before making the next spares many page faults.
            network.zero_grad()
            engine.objective(network, piece).backward()
            for name, parameter in parameters.items():
                total[name].addcmul_(parameter.grad, parameter.grad, value=1 / len(pieces))
    network.eval()
    return total


def optimiser_for(network, settings, undecayed=(), engine=PLAIN):
    others = [p for p in trainable(network).values() if p is not network.embedding.weight]
    groups = [
        {"params": others, "weight_decay": settings.weight_decay},
        {"params": [network.embedding.weight, *undecayed], "weight_decay": 0},
    ]
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.SGD
    return kind(groups, lr=settings.lr, fused=engine.fused)


def descend(optimiser, settings):
    if settings.clip:
        parameters = [p for group in optimiser.param_groups for p in group["params"]]
        torch.nn.utils.clip_grad_norm_(parameters, settings.clip)
    optimiser.step()


def fit(model, stage, step, validation_loss, engine):
    """Runs `step` over the stage's batches with early stopping, and ends on the best weights."""
    best, best_loss, stale = None, math.inf, 0
    for epoch in range(stage.settings.epochs):
        with engine.phase("steps"):
            model.train()
            for number, rows in enumerate(stage.batches(epoch)):
                step(number, stage.train[rows])
        with engine.phase("validation"):
            model.eval()
            loss, stale = validation_loss().item(), stale + 1
        if loss < best_loss:
            best, best_loss, stale = copy.deepcopy(model.state_dict()), loss, 0
        if stale == stage.settings.patience:
            break
    model.load_state_dict(best)


def train_stage(network, stage, anchor=None, stiffness=None, engine=PLAIN):
    optimiser = optimiser_for(network, stage.settings, engine=engine)

    def step(_, batch):
        optimiser.zero_grad()
        engine.objective(network, batch, None, anchor, stiffness).backward()
        descend(optimiser, stage.settings)

    def validation_loss():
        return network.loss(engine.scores(network, stage.validation), stage.validation.labels)

    fit(network, stage, step, validation_loss, engine)


def train_chain(network, method, stages, engine=PLAIN):
    """Init, EWC and IMM."""
    importance = None
    for t, stage in enumerate(stages, start=1):
        before, stiffness = None, None
        if t > 1 and method.name == "ewc":
            before = snapshot(network)
            stiffness = {name: method.strength * value for name, value in importance.items()}
        elif t > 1 and method.name.startswith("imm"):
            before, stiffness = snapshot(network), method.strength
        train_stage(network, stage, before, stiffness, engine)
        after = {name: p.detach() for name, p in trainable(network).items()}
        if method.name == "ewc" and t < len(stages):
            new = fisher(network, stage.train, 20 if method.fisher == "per-batch" else 1, engine)
            if t > 1 and method.memory == "mean":
                new = {name: (new[name] + (t - 1) * importance[name]) / t for name in new}
            importance = new
        elif method.name == "imm-mean" and t > 1:
            for name, value in after.items():
                value.copy_((value + (t - 1) * before[name]) / t)
        elif method.name == "imm-mode":
            new = {n: value + 1e-12 for n, value in fisher(network, stage.train, 1, engine).items()}
            old = importance
            importance = {name: new[name] + old[name] for name in new} if old else new
            for n in old or ():
                after[n].copy_((new[n] * after[n] + old[n] * before[n]) / importance[n])


def train_hat_chain(network, method, stages, first_embeddings, engine=PLAIN):
    """Returns each domain's gates."""
    masks, seen_words = [], stages[0].train.tokens.new_empty(0)
    for stage, first in zip(stages, first_embeddings, strict=True):
        masks.append(train_hat_stage(network, method, stage, first, masks, seen_words, engine))
        seen_words = torch.cat([seen_words, stage.train.tokens.flatten()]).unique()
    return [split_gates(mask, network.gate_sizes) for mask in masks]


def train_hat_stage(network, method, stage, first_embedding, masks, seen_words, engine):
    """Returns the domain's mask."""
    sizes, s_max, settings = network.gate_sizes, method.sharpness, stage.settings
    embedding = torch.nn.Parameter(first_embedding.clone())
    both = torch.nn.ModuleList([network, torch.nn.ParameterList([embedding])])
    optimiser = optimiser_for(network, settings, [embedding], engine)
    used = torch.stack(masks).amax(0) if masks else torch.zeros_like(first_embedding)
    free = network.free(split_gates(used, sizes))
    protected = {
        name: p.detach() for name, p in trainable(network).items() if name != "embedding.weight"
    }

    def step(number, batch):
        s = 1 / s_max + (s_max - 1 / s_max) * number * settings.batch_size / len(stage.train)
        mask = torch.sigmoid(s * embedding)
        optimiser.zero_grad()
        taken = (mask * (1 - used)).sum() / (1 - used).sum().clamp(min=1e-30)
        loss = engine.objective(network, batch, split_gates(mask, sizes))
        (loss + method.sparsity * taken).backward()
        e = embedding.detach()
        embedding.grad *= s_max / s * ((s * e).clamp(-50, 50).cosh() + 1) / (e.cosh() + 1)
        network.embedding.weight.grad.index_fill_(0, seen_words, 0)
        before = {name: value.clone() for name, value in protected.items()} if masks else {}
        descend(optimiser, settings)
        e.clamp_(-6, 6)
        for name, old in before.items():
            protected[name].copy_(old + free.get(name, 0) * (protected[name] - old))

    def own_mask():
        return (s_max * embedding.detach()).sigmoid()

    def validation_loss():
        logits = engine.scores(network, stage.validation, split_gates(own_mask(), sizes))
        return network.loss(logits, stage.validation.labels)

    fit(both, stage, step, validation_loss, engine)
    return own_mask()


def predict(network, data, every_gates=(None,), engine=PLAIN):
    """Probabilities, averaged over HAT's masks if there are any."""
    with engine.phase("scoring"):
        each = [network.probabilities(engine.scores(network, data, g)) for g in every_gates]
        return torch.stack(each).mean(0)


def split_gates(mask, sizes):
    return dict(zip(sizes, mask.split(list(sizes.values())), strict=True))
