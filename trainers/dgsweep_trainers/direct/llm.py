"""Zero-shot and few-shot classification by a language model."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from dgsweep_trainers.direct import settings
from dgsweep_trainers.direct.prompts import label_in, prompt_key, prompts
from dgsweep_trainers.estimator import Estimator
from dgsweep_trainers.examples import Texts

_SECONDS_BETWEEN_SAVES = 10


class LLM(Estimator):
    """Classifies by an endpoint's answer, or by a local model's likelihood of each label."""

    method: settings.LLM

    def fit(self) -> None:
        """There is nothing to fit."""

    def probabilities(self, texts: Texts) -> np.ndarray:
        job = self.job
        asked = prompts(self.method, job.labels, job.train, texts, job.members[0].seed)
        keys = list(map(prompt_key, asked))
        answers = self._answers(dict(zip(keys, asked, strict=True)))
        found = np.zeros((len(keys), job.classes), np.float32)
        for row, answer in enumerate(map(answers.__getitem__, keys)):
            if not isinstance(answer, str):
                found[row] = answer
            elif (label := label_in(answer, job.labels)) is not None:
                found[row, label] = 1
        self.diagnostics["unreadable"] = int((~found.any(axis=1)).sum())
        return found

    def _answers(self, asked: dict[str, str]) -> dict[str, Any]:
        cache = self.job.answers
        assert cache
        answers = cache.read()
        missing = {key: prompt for key, prompt in asked.items() if key not in answers}
        self.diagnostics["asked"] = len(missing)
        fresh: dict[str, Any] = {}
        saved, done = time.monotonic(), 0
        try:
            for some in self._ask(missing) if missing else ():
                fresh |= some
                done += len(some)
                self.on_progress(done / len(missing))
                if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                    cache.add(fresh)
                    answers |= fresh
                    fresh, saved = {}, time.monotonic()
        finally:
            # The answers may have been paid for, so they are kept even after a failure.
            if fresh:
                cache.add(fresh)
        return answers | fresh

    def _ask(self, missing: dict[str, str]) -> Iterator[dict[str, Any]]:
        if self.method.url:
            from dgsweep_trainers.direct.endpoint import endpoint_answers

            return endpoint_answers(self.method, missing)
        from dgsweep_trainers.direct.likelihood import LabelScorer

        return LabelScorer(self.method, self.job.labels, self.job.runtime).answers(missing)
