"""The base class of methods that take no gradient steps."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from dgsweep_trainers.examples import Texts
from dgsweep_trainers.job import Job


class Estimator(nn.Module):
    """A method that is fitted in one call, alone, and keeps what it has learnt in buffers."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job
        self.method: Any = job.members[0].method
        self.diagnostics: dict[str, float] = {}
        self.on_progress: Callable[[float], None] = lambda fraction: None

    def set_up(self) -> None:
        """Does nothing, because an estimator inherits no state."""

    @abstractmethod
    def fit(self) -> None:
        """Fits the model to `job.train`."""

    @abstractmethod
    def probabilities(self, texts: Texts) -> np.ndarray:
        """Returns [texts, classes]. A row of zeros means no answer, which is scored as wrong."""
