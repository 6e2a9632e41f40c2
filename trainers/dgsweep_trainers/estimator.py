"""A method that is fitted in one go, or not at all."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from torch import nn

from dgsweep_trainers.examples import Texts
from dgsweep_trainers.job import Job


class Estimator(nn.Module):
    """It trains in a stack of one, and keeps what it has learnt in buffers."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job
        self.diagnostics: dict[str, float] = {}
        self.on_progress: Callable[[float], None] = lambda fraction: None

    def set_up(self) -> None:
        """Follows `__init__`. A solver inherits nothing."""

    @abstractmethod
    def fit(self) -> None: ...

    @abstractmethod
    def probabilities(self, texts: Texts) -> np.ndarray:
        """As [texts, classes]. A row of zeros is no answer, and counts as a wrong one."""
