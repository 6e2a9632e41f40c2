"""One training step with EWC on the Amazon reviews: dgsweep against the plain loop, on one core."""

import argparse
from dataclasses import replace

import numpy as np
import torch

from benchmarks.common import Stopwatch, alternate, first_jobs
from dgsweep.datasets.splits import Split
from dgsweep_trainers.examples import Texts
from dgsweep_trainers.job import Inheritance, Member
from dgsweep_trainers.loop import Loop
from dgsweep_trainers.runtime import Runtime, tune_process
from tests.reference import sequential as plain
from tests.reference.networks import NETWORKS

STEPS, WARM_UP = 25, 10


def second_stage(architecture, vectors):
    overrides = [f"architectures=[{architecture}]", "methods=[ewc]", f"vectors={vectors}"]
    (first, second, _), data = first_jobs("sda", overrides)
    runtime = Runtime.choose(torch.device("cpu"), "auto")
    return replace(first, runtime=runtime), replace(second, runtime=runtime), data


def dgsweep_step(architecture, vectors):
    tune_process(threads=1)
    first, second, _ = second_stage(architecture, vectors)
    parent = Inheritance(first.members[0].method.build(first).export(), first.train, 1)
    job = replace(second, members=(Member(second.members[0].method, 0, parent),))
    watch = Stopwatch(STEPS, WARM_UP)
    Loop(job.members[0].method.build(job)).train_epoch(watch)
    return watch.seconds_per_step


def plain_step(architecture, vectors):
    """torch.nn, default AdamW, float32, and the penalty through autograd."""
    torch.set_num_threads(1)
    _, job, data = second_stage(architecture, vectors)
    # The table holds the words that the labelled reviews use within the token limit, and no more.
    labelled = np.flatnonzero(data._split != Split.UNLABELLED)
    words = np.union1d(data.texts[labelled].packed(), [0])
    texts = job.train.texts
    renumbered = Texts(np.searchsorted(words, texts.values), texts.starts, texts.lengths)
    train = replace(job.train, texts=renumbered)
    network = NETWORKS[architecture](torch.tensor(job.vectors[words]), job.classes)
    anchor = plain.snapshot(network)
    stiffness = {name: 250 * value for name, value in plain.fisher(network, train[:16]).items()}
    optimiser, watch = plain.optimiser_for(network, job.settings), Stopwatch(STEPS, WARM_UP)
    network.train()
    order, size = np.random.default_rng(0).permutation(len(train)), job.settings.batch_size
    for start in range(0, (STEPS + WARM_UP) * size, size):
        optimiser.zero_grad()
        loss = plain.data_loss(network, train[order[start : start + size]])
        (loss + plain.penalty(network, anchor, stiffness)).backward()
        optimiser.step()
        watch()
    return watch.seconds_per_step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", default=list(NETWORKS))
    parser.add_argument("--vectors", default="random", help="the time does not depend on them")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Architecture | Plain (ms) | dgsweep (ms) | Ratio |\n| --- | ---: | ---: | ---: |")
    for name in options.architectures:
        contenders = {"plain": plain_step, "dgsweep": dgsweep_step}
        slow, fast = alternate(contenders, (name, options.vectors), options.rounds).values()
        print(f"| {name} | {1e3 * slow:.1f} | {1e3 * fast:.1f} | {slow / fast:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
