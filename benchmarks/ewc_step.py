"""One training step with EWC, in several shapes: dgsweep against the plain loop, on one core."""

import argparse
import csv
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import Stopwatch, alternate, first_jobs, seconds_per_step
from benchmarks.sweep.grid import Grid
from dgsweep.planning.stacks import form_stacks
from dgsweep_trainers.devices.runtime import tune_process
from dgsweep_trainers.job import Member, ParentStage
from tests.reference import sequential as plain
from tests.reference.networks import NETWORKS

STEPS, WARM_UP = 20, 10
# Overrides of the `sda` preset, and the rows a domain and classes of any made-up data.
SHAPES = {
    "paper": ([], None),
    "200-tokens": (["train.max_tokens=200"], None),
    "20-classes": ([], (2000, 20)),
    "50000-rows": ([], (50_000, 2)),
}


def write_reviews(path, rows, classes):
    """Four domains of 40-word texts, whose words follow Zipf's law as the Amazon reviews' do."""
    draws = np.random.default_rng(0)
    chances = 1 / (np.arange(100_000) + 3) ** 1.25
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["domain", "label", "text"])
        for domain in "abcd":
            words = draws.choice(len(chances), (rows, 40), p=chances / chances.sum())
            for row, numbers in enumerate(words.tolist()):
                writer.writerow([domain, row % classes, " ".join(f"w{n}" for n in numbers)])


def dgsweep_step(overrides):
    """A member's share of a step, in the largest stack that the sweep forms."""
    tune_process(threads=1)
    plan = Grid(overrides).plan
    size = max(len(stack.stages) for stack in form_stacks(plan, plan.stages, (), "cpu"))
    first, second, _ = first_jobs("sda", overrides, torch.device("cpu"))
    parent = ParentStage(first.members[0].method.build(first).export(), first.train[:16], 1)
    job = replace(second, members=(Member(second.members[0].method, 0, parent),) * size)
    return seconds_per_step(job, Stopwatch(STEPS, WARM_UP, time.process_time)) / size


def plain_step(overrides):
    """torch.nn, default AdamW, float32, and the penalty through autograd."""
    torch.set_num_threads(1)
    grid = Grid(overrides)
    [case], corpus = grid.sample(1), grid.corpus
    train = corpus.train[case.ordering[1]]
    network = NETWORKS[case.architecture](corpus.vectors, corpus.classes)
    anchor = plain.snapshot(network)
    stiffness = {name: 250 * value for name, value in plain.fisher(network, train[:16]).items()}
    optimiser = plain.optimiser_for(network, case.settings)
    watch = Stopwatch(STEPS, WARM_UP, time.process_time)
    network.train()
    for rows in torch.randperm(len(train)).split(case.settings.batch_size)[: STEPS + WARM_UP]:
        optimiser.zero_grad()
        plain.PLAIN.objective(network, train[rows], None, anchor, stiffness).backward()
        optimiser.step()
        watch()
    return watch.seconds_per_step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", default=list(NETWORKS))
    parser.add_argument("--shape", choices=SHAPES, action="append")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Shape | Architecture | Plain (ms) | dgsweep (ms) | Ratio |")
    print("| --- | --- | ---: | ---: | ---: |")
    for shape in options.shape or SHAPES:
        overrides, made_up = SHAPES[shape]
        with tempfile.TemporaryDirectory() as folder:
            if made_up:
                write_reviews(path := Path(folder, "reviews.csv"), *made_up)
                overrides = [f"data={{path: {path}, text: text, label: label, domain: domain}}"]
            for name in options.architectures:
                # The time does not depend on the vectors' values.
                sweep = [*overrides, f"architectures=[{name}]", "methods=[ewc]", "vectors=random"]
                contenders = {"plain": plain_step, "dgsweep": dgsweep_step}
                slow, fast = alternate(contenders, (sweep,), options.rounds).values()
                cells = f"{1e3 * slow:.1f} | {1e3 * fast:.1f} | {slow / fast:.1f}×"
                print(f"| {shape} | `{name}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
