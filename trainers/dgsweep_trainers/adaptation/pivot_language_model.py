"""PBLM's pre-training, and its refinement over several rounds (Ziser and Reichart, 2019)."""

import math
from dataclasses import replace

import numpy as np
import torch
from sklearn.metrics import f1_score
from torch import Tensor, nn
from torch.nn import functional as F

from dgsweep_trainers.adaptation.base import linear_on_tokens
from dgsweep_trainers.adaptation.corpus import all_text
from dgsweep_trainers.adaptation.pblm import PivotStage
from dgsweep_trainers.adaptation.pivots import Pivots, choose_pivots, next_pivots
from dgsweep_trainers.adaptation.settings import PivotRound
from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import MAIN_OUTPUT, Stepper

_HELD_OUT_EVERY = 5


class PivotLanguageModel(PivotStage):
    """At each token, predicts which pivot comes next, if any, in the text of both domains."""

    head: nn.Linear

    def __init__(self, job: Job) -> None:
        method = job.members[0].method
        assert isinstance(method, PivotRound)
        pivots = choose_pivots(job, method.pivots, method.min_texts)
        classes = pivot_classes(pivots, method, method.position)
        super().__init__(replace(job, classes=int(classes.max()) + 1))
        self.diagnostics[0]["pivots"] = len(pivots.codes)

        corpus = all_text(job)
        self._targets = classes[next_pivots(corpus, pivots.codes)]
        # The loop batches and validates whatever its learner's job holds.
        blank = np.zeros(len(corpus), dtype=np.int64)
        texts, is_held = Examples(corpus, blank, blank), held_out(corpus, len(job.train))
        self.job = replace(job, train=texts[~is_held], validation=texts[is_held])

        if parent := job.members[0].parent:
            _, a_member = np.unique(classes, return_index=True)
            origins = torch.from_numpy(pivot_classes(pivots, method, method.position - 1)[a_member])
            for name, parameter in self.head.named_parameters("head"):
                parameter.data.copy_(parent.weights[name][origins])

    def step(self, batch: Examples, loop: Stepper) -> None:
        loop.update(F.cross_entropy(*self.logits_and_targets(batch.texts)))

    def logits_and_targets(self, texts: Texts) -> tuple[Tensor, Tensor]:
        runtime = self.job.runtime
        logits = linear_on_tokens(self.states(texts), self.head).to(runtime.dtype)
        return logits, runtime.tensor(replace(texts, values=self._targets).packed())

    def validation_scores(self) -> list[dict[str, float]]:
        """Returns the scores of pivot prediction over the tokens of the held-out text."""
        texts, pieces = self.job.validation.texts, []
        for rows in texts.by_length(self.backbone.token_budget):
            logits, wanted = self.logits_and_targets(texts[rows])
            by_token = F.cross_entropy(logits, wanted, reduction="none")
            pieces.append((by_token, logits.argmax(1), wanted))
        losses, predicted, targets = (torch.cat(p).cpu().numpy() for p in zip(*pieces, strict=True))
        scores = {
            "loss": float(losses.mean()),
            "accuracy": 100 * float((predicted == targets).mean()),
            "macro-f1": 100 * float(f1_score(targets, predicted, average="macro")),
        }
        # Any other metric is defined for labels alone, so the loss stands in for it.
        return [{self.job.settings.monitor: -scores["loss"]} | scores]

    def outputs(self, texts: Texts) -> dict[str, Tensor]:
        """Gives every label the same probability, because this stage has no classifier."""
        classes = self.job.classes
        uniform = np.full((*texts.lengths.shape, classes), -math.log(classes))
        return {MAIN_OUTPUT: self.job.runtime.tensor(uniform)}


def pivot_classes(pivots: Pivots, method: PivotRound, position: int) -> np.ndarray:
    """Returns the class of each pivot in a round, and last the class of NONE.

    A pivot shares the class of its polarity until the round in which it gets its own.
    """
    count, rounds = len(pivots.codes), method.rounds
    priority = -np.arange(count) if method.order == "information" else getattr(pivots, method.order)
    released = count if position == rounds else count * (position - 1) // (rounds - 1)
    names = 1 + pivots.polarity
    names[np.argsort(-priority, kind="stable")[:released]] = names.max() + 1 + np.arange(released)
    return np.unique(np.append(names, 0), return_inverse=True)[1]


def held_out(corpus: Texts, labelled: int) -> np.ndarray:
    """Marks a fifth of the unlabelled texts, which follow the labelled. Copies stay together."""
    numbers: dict[bytes, int] = {}
    texts = np.split(corpus.values, corpus.starts[1:])[labelled:]
    distinct = np.array([numbers.setdefault(text.tobytes(), len(numbers)) for text in texts])
    return np.concatenate([np.zeros(labelled, dtype=bool), distinct % _HELD_OUT_EVERY == 0])
