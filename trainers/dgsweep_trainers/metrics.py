"""The metrics that a sweep can be judged by. Each is defined here alone, and listed in `METRICS`.

The sweep's metric picks epochs and settings, ranks the methods, and has its own intervals, column
of results and W&B field.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Predictions:
    """A model's answers for some rows. The probabilities are read only if a metric needs them."""

    # The likeliest class of each row.
    classes: np.ndarray
    class_count: int
    # Gives [rows, classes]. A row of zeros is a language model's unreadable answer.
    probabilities: Callable[[], np.ndarray]

    @classmethod
    def of(cls, probabilities: np.ndarray) -> "Predictions":
        return cls(probabilities.argmax(axis=1), probabilities.shape[1], lambda: probabilities)

    def __getitem__(self, rows: np.ndarray) -> "Predictions":
        return Predictions(self.classes[rows], self.class_count, lambda: self.probabilities()[rows])


class Metric(ABC):
    """A score from 0 to 100, where higher is better."""

    # As a sweep file gives it, and as a sentence or a heading does.
    name: str
    title: str
    # Whether it is reported whatever the sweep's metric is.
    is_always_reported = False
    # A target with fewer classes than this has no score, and is refused.
    min_classes = 1

    @abstractmethod
    def row_values(self, truth: np.ndarray, predictions: Predictions) -> np.ndarray:
        """Returns a number for each row, such that their mean is the score.

        Intervals come from the variance of these numbers. If the score is not a mean over rows,
        a row's number is the score plus that row's first-order influence on it.
        """

    def score(self, truth: np.ndarray, predictions: Predictions, out_of: float = 100) -> float:
        return float(self.row_values(truth, predictions).mean()) * (out_of / 100)

    @property
    def column(self) -> str:
        """Its name in results, learning curves and W&B."""
        return self.name.replace("-", "_")

    def __str__(self) -> str:
        return self.name


class Accuracy(Metric):
    name = title = "accuracy"
    is_always_reported = True

    def row_values(self, truth: np.ndarray, predictions: Predictions) -> np.ndarray:
        return 100.0 * (truth == predictions.classes)

    def score(self, truth: np.ndarray, predictions: Predictions, out_of: float = 100) -> float:
        return out_of * np.count_nonzero(truth == predictions.classes) / len(truth)


class MacroF1(Metric):
    """The mean F1 of the classes that occur or are predicted."""

    name, title = "macro-f1", "macro-F1"
    is_always_reported = True

    def row_values(self, truth: np.ndarray, predictions: Predictions) -> np.ndarray:
        (f1, mentions), guess = class_f1(truth, predictions, out_of=1), predictions.classes
        shares = np.maximum(mentions, 1) / len(truth)
        influence = (2 * (truth == guess) - f1[truth]) / shares[truth] - f1[guess] / shares[guess]
        return 100 * (f1.sum() + influence) / np.count_nonzero(mentions)

    def score(self, truth: np.ndarray, predictions: Predictions, out_of: float = 100) -> float:
        # The influences sum to zero only up to rounding, which would break ties at random.
        f1, mentions = class_f1(truth, predictions, out_of)
        return float(f1.sum() / np.count_nonzero(mentions))


class AUC(Metric):
    """The area under the ROC curve of each class against the rest, averaged over those that occur.

    A row's influence is that of DeLong et al. (1988). With one class there is nothing to rank, and
    the score is 50.
    """

    name, title, min_classes = "auc", "AUC", 2

    def row_values(self, truth: np.ndarray, predictions: Predictions) -> np.ndarray:
        present, probabilities = np.unique(truth), predictions.probabilities()
        if len(present) < self.min_classes:
            return np.full(len(truth), 50.0)
        total = np.zeros(len(truth))
        for label in present:
            scores, own = probabilities[:, label], truth == label
            # For each row, the share of the other side's rows with which it is in the right order.
            ordered = np.where(own, _below(scores[~own], scores), 1 - _below(scores[own], scores))
            area, side = ordered[own].mean(), np.where(own, own.mean(), 1 - own.mean())
            total += area + (ordered - area) / side
        return 100 * total / len(present)

    def score(self, truth: np.ndarray, predictions: Predictions, out_of: float = 100) -> float:
        # Rounded, so that equal areas tie and the earlier epoch or setting wins.
        return round(super().score(truth, predictions, out_of), 10)


def _below(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Returns the share of the values below each limit, where a tie counts half."""
    ordered = np.sort(values)
    return (ordered.searchsorted(limits) + ordered.searchsorted(limits, "right")) / (
        2 * len(values)
    )


def class_f1(
    truth: np.ndarray, predictions: Predictions, out_of: float = 100
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each class's F1, and the number of times that it is true or predicted."""
    count, guess = predictions.class_count, predictions.classes
    mentions = np.bincount(truth, minlength=count) + np.bincount(guess, minlength=count)
    hits = np.bincount(truth[truth == guess], minlength=count)
    return 2 * out_of * hits / np.maximum(mentions, 1), mentions


ACCURACY = Accuracy()
METRICS: dict[str, Metric] = {metric.name: metric for metric in (ACCURACY, MacroF1(), AUC())}


def reported_metrics(*names: str) -> list[Metric]:
    """Those that are always reported, and those named."""
    return [each for each in METRICS.values() if each.is_always_reported or each.name in names]
