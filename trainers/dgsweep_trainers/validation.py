"""Scores on a stage's own validation rows, and the early stopping that follows them."""

import math
from dataclasses import dataclass, field

import numpy as np

from dgsweep_trainers.examples import Examples
from dgsweep_trainers.metrics import Predictions, reported_metrics
from dgsweep_trainers.settings import TrainSettings

_PLATEAU_DIVISOR = 3
_PLATEAU_MIN_LR = 1e-4


def validation_scores(
    log_probabilities: np.ndarray, examples: Examples, settings: TrainSettings
) -> dict[str, float]:
    """Returns the loss over all rows, and each metric as an unweighted mean over the domains."""
    classes = log_probabilities.shape[1]
    losses = -log_probabilities[np.arange(len(examples)), examples.labels]
    if settings.class_weights:
        losses = losses * examples.balancing_weights(classes)[examples.labels]
    found = Predictions(log_probabilities.argmax(1), classes, lambda: np.exp(log_probabilities))
    order = np.argsort(examples.domains, kind="stable")
    by_domain = np.split(order, np.flatnonzero(np.diff(examples.domains[order])) + 1)
    scores = {"loss": float(losses.mean())}
    for metric in reported_metrics(settings.monitor):
        each = [metric.score(examples.labels[rows], found[rows], out_of=1) for rows in by_domain]
        scores[metric.name] = 100 * float(np.mean(each))
    return scores


@dataclass
class EarlyStopping:
    """One member's history. It holds plain values only, because checkpoints store it as JSON."""

    curve: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    stale_epochs: int = 0
    lr_factor: float = 1.0
    seconds: float = 0.0
    stopped: bool = False
    error: str | None = None

    def observe(self, train_loss: float, scores: dict[str, float], settings: TrainSettings) -> bool:
        """Records an epoch, and returns whether it is the best so far."""
        epoch = len(self.curve) + 1
        if not (math.isfinite(train_loss) and math.isfinite(scores["loss"])):
            self.stopped = True
            self.error = (
                f"diverged: the loss is not finite in epoch {epoch}; lower train.lr or any penalty"
            )
            return False
        self.curve.append(
            {"epoch": epoch, "train_loss": train_loss}
            | {f"validation_{name.replace('-', '_')}": value for name, value in scores.items()}
        )
        if epoch == 1 or self._score(epoch, settings) > self._score(self.best_epoch, settings):
            self.best_epoch, self.stale_epochs = epoch, 0
            return True
        self.stale_epochs += 1
        if self.stale_epochs == settings.patience:
            self.stopped = True
            if settings.schedule == "plateau":
                self.lr_factor /= _PLATEAU_DIVISOR
                self.stale_epochs = 0
                self.stopped = settings.lr * self.lr_factor < _PLATEAU_MIN_LR
        return False

    def _score(self, epoch: int, settings: TrainSettings) -> float:
        value = self.curve[epoch - 1][f"validation_{settings.monitor.replace('-', '_')}"]
        return -value if settings.monitor == "loss" else value
