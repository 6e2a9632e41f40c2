"""The sequential methods as their papers write them: autograd, torch.optim, one example a time."""

import copy
import math

import torch


def tensors(examples):
    texts = examples.texts
    return tuple(map(torch.tensor, (texts.padded(), texts.lengths, examples.labels)))


def trainable(network):
    return {name: p for name, p in network.named_parameters() if p.requires_grad}


def snapshot(network):
    return {name: p.detach().clone() for name, p in trainable(network).items()}


def data_loss(network, examples, gates=None):
    tokens, lengths, labels = tensors(examples)
    return network.loss(network(tokens.long(), lengths, gates), labels)


def fisher(network, examples, batch_size=1):
    network.eval()
    total = {name: torch.zeros_like(p) for name, p in trainable(network).items()}
    starts = range(0, len(examples), batch_size)
    for start in starts:
        network.zero_grad()
        data_loss(network, examples[start : start + batch_size]).backward()
        for name, parameter in trainable(network).items():
            total[name] += parameter.grad**2 / len(starts)
    return total


def penalty(network, anchor, stiffness):
    parameters = trainable(network)
    return (
        sum((stiffness[name] * (parameters[name] - anchor[name]) ** 2).sum() for name in anchor) / 2
    )


def optimiser_for(network, settings, undecayed=()):
    others = [p for p in trainable(network).values() if p is not network.embedding.weight]
    groups = [
        {"params": others, "weight_decay": settings.weight_decay},
        {"params": [network.embedding.weight, *undecayed], "weight_decay": 0},
    ]
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.SGD
    return kind(groups, lr=settings.lr)


def descend(optimiser, settings):
    if settings.clip:
        parameters = [p for group in optimiser.param_groups for p in group["params"]]
        torch.nn.utils.clip_grad_norm_(parameters, settings.clip)
    optimiser.step()


def fit(model, settings, batches, step, validation_loss):
    """Runs `step` over `batches(epoch)` with early stopping, and ends on the best weights."""
    best, best_loss, stale = None, math.inf, 0
    for epoch in range(settings.epochs):
        model.train()
        for number, rows in enumerate(batches(epoch)):
            step(number, rows)
        model.eval()
        loss, stale = validation_loss().item(), stale + 1
        if loss < best_loss:
            best, best_loss, stale = copy.deepcopy(model.state_dict()), loss, 0
        if stale == settings.patience:
            break
    model.load_state_dict(best)


def train_stage(network, job, batches, stiffness=None):
    optimiser, anchor = optimiser_for(network, job.settings), snapshot(network)

    def step(_, rows):
        optimiser.zero_grad()
        loss = data_loss(network, job.train[rows])
        (loss + penalty(network, anchor, stiffness) if stiffness else loss).backward()
        descend(optimiser, job.settings)

    fit(network, job.settings, batches, step, lambda: data_loss(network, job.validation))


def train_chain(network, method, jobs, batches_of):
    """Init, EWC and IMM."""
    importance = None
    for t, job in enumerate(jobs, start=1):
        before, stiffness = snapshot(network), None
        if t > 1 and method.name == "ewc":
            stiffness = {name: method.strength * value for name, value in importance.items()}
        elif t > 1 and method.name.startswith("imm"):
            stiffness = dict.fromkeys(before, method.strength)
        train_stage(network, job, batches_of(job), stiffness)
        after = snapshot(network)
        if method.name == "ewc":
            new = fisher(network, job.train, 20 if method.fisher == "per-batch" else 1)
            if t > 1 and method.memory == "mean":
                new = {name: (new[name] + (t - 1) * importance[name]) / t for name in new}
            importance = new
        elif method.name == "imm-mean":
            after = {name: (after[name] + (t - 1) * before[name]) / t for name in after}
        elif method.name == "imm-mode":
            new = {name: value + 1e-12 for name, value in fisher(network, job.train).items()}
            old = importance or dict.fromkeys(new, 0)
            importance = {name: new[name] + old[name] for name in new}
            after = {n: (new[n] * after[n] + old[n] * before[n]) / importance[n] for n in after}
        network.load_state_dict(after, strict=False)


def train_hat_stage(network, method, job, batches, first_embedding, masks, seen_words):
    """Returns the domain's mask."""
    sizes, s_max = network.gate_sizes, method.sharpness
    embedding = torch.nn.Parameter(first_embedding.clone())
    both = torch.nn.ModuleList([network, torch.nn.ParameterList([embedding])])
    optimiser = optimiser_for(network, job.settings, [embedding])
    used = torch.stack(masks).amax(0) if masks else torch.zeros_like(first_embedding)
    free = network.free(split_gates(used, sizes))

    def step(number, rows):
        s = 1 / s_max + (s_max - 1 / s_max) * number * job.settings.batch_size / len(job.train)
        mask = torch.sigmoid(s * embedding)
        optimiser.zero_grad()
        taken = (mask * (1 - used)).sum() / (1 - used).sum()
        loss = data_loss(network, job.train[rows], split_gates(mask, sizes))
        (loss + method.sparsity * taken).backward()
        e = embedding.detach()
        embedding.grad *= s_max / s * ((s * e).clamp(-50, 50).cosh() + 1) / (e.cosh() + 1)
        network.embedding.weight.grad[seen_words] = 0
        before = snapshot(network)
        descend(optimiser, job.settings)
        e.clamp_(-6, 6)
        for name, parameter in trainable(network).items():
            if masks and name != "embedding.weight":
                parameter.data = before[name] + free.get(name, 0) * (parameter.data - before[name])

    def validation_loss():
        return data_loss(network, job.validation, split_gates((s_max * embedding).sigmoid(), sizes))

    fit(both, job.settings, batches, step, validation_loss)
    return (s_max * embedding).sigmoid().detach()


def split_gates(mask, sizes):
    return dict(zip(sizes, mask.split(list(sizes.values())), strict=True))
