"""One EWC trial in Avalanche, on the plain twins. It runs in an environment without dgsweep.

Avalanche squares the gradients of batches and not of examples, and here it skips validation. Both
save it time.
"""

import json
import sys
import time
from pathlib import Path

import avalanche
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import make_avalanche_dataset
from avalanche.benchmarks.utils.data_attribute import DataAttribute
from avalanche.training import EWC
from avalanche.training.plugins import EvaluationPlugin
from torch.utils.data import TensorDataset

# Avalanche installs a package called `tests`, which hides ours.
sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "reference"))
import sequential as plain
from networks import NETWORKS


class TokensOnly(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, tokens):
        return self.network(tokens, (tokens != 0).sum(dim=1))


def experience(data):
    tasks = DataAttribute([0] * len(data["labels"]), "targets_task_labels", use_in_getitem=True)
    rows = TensorDataset(data["tokens"], data["labels"])
    return make_avalanche_dataset(rows, data_attributes=[tasks])


def main(handed, result):
    trial = torch.load(handed)
    settings = type("Settings", (), trial["settings"])
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.set_num_threads(1)
    torch.manual_seed(trial["seed"])
    stream = benchmark_from_datasets(train=list(map(experience, trial["train"]))).train_stream
    network = NETWORKS[trial["architecture"]](trial["vectors"], trial["classes"]).to(device)
    optimiser = plain.optimiser_for(network, settings)
    started = time.perf_counter()
    strategy = EWC(
        model=TokensOnly(network),
        optimizer=optimiser,
        criterion=network.loss,
        # Its penalty lacks the factor of one half. With no decay it remembers the last domain.
        ewc_lambda=trial["strength"] / 2,
        mode="online",
        decay_factor=0.0,
        train_mb_size=settings.batch_size,
        train_epochs=settings.epochs,
        device=device.type,
        evaluator=EvaluationPlugin(loggers=[]),
    )
    for each in stream:
        optimiser.state.clear()
        strategy.train(each)
    target = plain.Data(**trial["target"]).to(device)
    predicted = plain.predict(network.eval(), target).argmax(dim=1)
    outcome = {
        "accuracy": 100 * (predicted == target.labels).float().mean().item(),
        "seconds": time.perf_counter() - started,
        "versions": f"Avalanche {avalanche.__version__} on torch {torch.__version__}",
    }
    Path(result).write_text(json.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
