"""Experience replay: every step also sees a batch of the earlier domains' remembered rows."""

from dataclasses import replace

import numpy as np

from dgsweep_trainers.examples import Examples
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import Learner
from dgsweep_trainers.sequential import settings
from dgsweep_trainers.streams import stream


class Replay(Learner):
    """Appends the remembered rows to `job.train`. An epoch is one pass over the new domain."""

    def __init__(self, job: Job) -> None:
        [member] = job.members
        assert isinstance(member.method, settings.Replay)
        parts = [job.train]
        for place, earlier in enumerate(job.earlier):
            order = stream(member.seed, "memory", place).permutation(len(earlier))
            parts.append(earlier[order[: member.method.memory]])
        super().__init__(replace(job, train=Examples.joined(parts)))
        self._own_rows = len(job.train)

    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        own = self.shuffled_batches(self._own_rows, seed, epoch)
        if (end := len(self.job.train)) == self._own_rows:
            return own
        draws = stream(seed, "replay", self.job.domains, epoch)
        return [np.append(rows, draws.integers(self._own_rows, end, len(rows))) for rows in own]
