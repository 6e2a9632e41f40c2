"""One trial in plain PyTorch, and the choice of what `flags` compiles."""

import os
import time
from dataclasses import replace

import numpy as np
import torch

from benchmarks.sweep.engines import Flags, Plain
from dgsweep_trainers.devices.runtime import default_device
from tests.reference import sequential as plain
from tests.reference.networks import NETWORKS

_REHEARSAL_STEPS = 8


def timed_trial(case, corpus, draws, compiled=None):
    """`plain`, or `flags` if `compiled` says what to compile. Compiling is left out of the time."""
    entered = time.time()
    torch.set_num_threads(1)
    _rehearse(case, corpus, draws, _engine(case, compiled), steps=1)
    engine = _engine(case, compiled)
    started = engine.now()
    with torch.compiler.set_stance("fail_on_recompile"):
        accuracy = _trial(case, corpus, draws, engine)
    return {
        "seconds": engine.now() - started,
        "epochs": engine.seconds["steps"] + engine.seconds["validation"],
        "scoring": engine.seconds["scoring"],
        "accuracy": accuracy,
        "entered": entered,
        "left": time.time(),
        "worker": os.getpid(),
    }


def what_to_compile(case, corpus, draws):
    """Times a short trial with each choice, and keeps whatever is faster than eager."""
    torch.set_num_threads(1)
    penalty = ["penalty"] if hasattr(case.method, "strength") else []
    choices = {"eager": [], "whole": ["steps", "fisher", "scoring", *penalty]}
    choices |= {"penalty": penalty} if penalty else {}
    for compiled in choices.values():
        _rehearse(case, corpus, draws, _engine(case, compiled), steps=1)
    seconds = {name: {} for name in choices}
    # Taking turns, and the best of three, keeps a passing load from deciding.
    for name in [*choices] * 3:
        engine = _engine(case, choices[name])
        if engine.device.type == "cpu":
            engine.now = time.process_time
        for phase, spent in _rehearse(case, corpus, draws, engine).items():
            seconds[name][phase] = min(spent, seconds[name].get(phase, spent))
    eager, whole = seconds["eager"], seconds["whole"]
    fastest = min(seconds, key=lambda name: seconds[name]["steps"])
    compiled = [part for part in choices[fastest] if part in ("steps", "penalty")]
    compiled += [part for part in ("fisher", "scoring") if whole.get(part, 0) < eager.get(part, 0)]
    return {"compiled": compiled, "seconds": seconds}


def _engine(case, compiled):
    device = default_device()
    return Plain(device) if compiled is None else Flags(device, compiled, case.settings.batch_size)


def _rehearse(case, corpus, draws, engine, steps=_REHEARSAL_STEPS):
    """A trial of two very short stages, in which every shape of the real one occurs."""
    size = case.settings.batch_size
    small = replace(
        corpus,
        train={name: data[: size + 2] for name, data in corpus.train.items()},
        validation={n: data[: engine.evaluation_batch] for n, data in corpus.validation.items()},
        whole={name: data[: 2 * engine.evaluation_batch] for name, data in corpus.whole.items()},
    )
    settings = case.settings.model_copy(update={"epochs": 1})
    epoch = [np.arange(size)] * steps + [np.arange(2)]
    brief = replace(draws, batches=[[epoch]] * 2, embeddings=draws.embeddings[:2])
    _trial(replace(case, settings=settings, ordering=case.ordering[:2]), small, brief, engine)
    return engine.seconds


def _trial(case, corpus, draws, engine):
    """Returns the accuracy on the whole target."""
    torch.manual_seed(case.seed)
    device = engine.device
    network = NETWORKS[case.architecture](corpus.vectors, corpus.classes)
    network.copy_from(draws.weights).to(device)

    def stage(domain, epochs):
        def batches(epoch):
            rows = torch.tensor(np.concatenate(epochs[epoch]), device=device)
            return rows.split([len(step) for step in epochs[epoch]])

        train, validation = corpus.train[domain].to(device), corpus.validation[domain].to(device)
        return plain.Stage(case.settings, train, validation, batches)

    stages, every_gates = list(map(stage, case.ordering, draws.batches)), [None]
    if case.method.name == "hat":
        firsts = [embedding.to(device) for embedding in draws.embeddings]
        every_gates = plain.train_hat_chain(network, case.method, stages, firsts, engine)
    else:
        plain.train_chain(network, case.method, stages, engine)
    target = corpus.whole[case.target].to(device)
    predicted = plain.predict(network, target, every_gates, engine).argmax(dim=1)
    return 100 * (predicted == target.labels).float().mean().item()
