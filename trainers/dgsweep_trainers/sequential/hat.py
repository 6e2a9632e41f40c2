"""Hard attention to the task (Serrà et al., 2018), with one head for all domains."""

import numpy as np
import torch
from torch import Tensor, nn

from dgsweep_trainers.architectures.backbone import Gates
from dgsweep_trainers.architectures.word_level.base import WordLevel
from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.job import Job, Member
from dgsweep_trainers.learner import MAIN_OUTPUT, Learner, Stepper
from dgsweep_trainers.optimiser import Group
from dgsweep_trainers.sequential.settings import HAT
from dgsweep_trainers.state.weights import WORD_ROWS, Weights
from dgsweep_trainers.streams import stream

_EMBEDDING_LIMIT = 6
_COSH_LIMIT = 50


def compensation(embedding: Tensor, scale: Tensor, sharpness: Tensor) -> Tensor:
    """Returns the factor that undoes the annealed sigmoid's effect on the embedding's gradient."""
    annealed = torch.cosh((scale * embedding).clamp(-_COSH_LIMIT, _COSH_LIMIT)) + 1
    return sharpness / scale * annealed / (torch.cosh(embedding) + 1)


def capacity_taken(mask: Tensor, used: Tensor) -> Tensor:
    """Returns, for each model, the share of the still unused units that the mask takes."""
    free = 1 - used
    return (mask * free).sum(-1) / free.sum(-1).clamp(min=torch.finfo(free.dtype).eps)


class HardAttention(Learner):
    """HAT, with the masks of all layers in one vector.

    The members of a stack must be at the same stage of their chains. The protection scales the
    update, and not the gradient as in the paper: Adam would rescale a masked gradient, and weight
    decay would move frozen weights.
    """

    backbone: WordLevel
    earlier_masks: Tensor  # [models, earlier domains, units]
    used: Tensor
    sharpness: Tensor
    sparsity: Tensor

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        tensor = job.runtime.tensor
        units = sum(self.backbone.gate_sizes.values())
        draws = [stream(m.seed, "gates", job.domains).standard_normal(units) for m in job.members]
        self.embedding = nn.Parameter(tensor(np.stack(draws)))
        earlier = np.stack([_earlier_masks(member, units) for member in job.members])
        self.register_buffer("earlier_masks", tensor(earlier), False)
        self.register_buffer("used", tensor(earlier.max(axis=1, initial=0)), False)
        for name in ("sharpness", "sparsity"):
            values = [[getattr(member.method, name)] for member in job.members]
            self.register_buffer(name, tensor(np.array(values, dtype=float)), False)
        self._protected: list[Tensor] = []
        if earlier.shape[1]:
            self._protect()

    def inherits(self, name: str) -> bool:
        """Returns False for the embedding, because each domain learns a mask of its own."""
        return name != "embedding"

    def groups(self) -> dict[str, Group]:
        rest = self.group_of(self).without([self.embedding])
        return {"model": Group(rest.decayed, [*rest.undecayed, self.embedding])}

    def step(self, batch: Examples, loop: Stepper) -> None:
        progress = loop.step_in_epoch * self.job.settings.batch_size / len(self.job.train)
        scale = torch.lerp(1 / self.sharpness, self.sharpness, progress)
        factor = compensation(self.embedding.detach(), scale, self.sharpness)
        embedding = self.embedding.clone()
        embedding.register_hook(lambda gradient: gradient * factor)
        mask = torch.sigmoid(scale * embedding)
        logits = self._logits(self.backbone.prepare(batch.texts), mask)
        penalty = self.sparsity[:, 0] * capacity_taken(mask, self.used)
        before = [parameter.detach().clone() for parameter in self._protected]
        loop.update(self.cross_entropy(logits, batch) + penalty)
        with torch.no_grad():
            for index, (parameter, old) in enumerate(zip(self._protected, before, strict=True)):
                parameter.lerp_(old, getattr(self, f"claim{index}"))
            self.embedding.clamp_(-_EMBEDDING_LIMIT, _EMBEDDING_LIMIT)

    def validation_outputs(self, texts: Texts) -> dict[str, Tensor]:
        logits = self._logits(self.backbone.prepare(texts), self._masks()[:, -1])
        return {MAIN_OUTPUT: logits.log_softmax(-1)}

    def outputs(self, texts: Texts) -> dict[str, Tensor]:
        """Predicts with the masks that the `mask` setting names, as an unseen domain has none."""
        method = self.job.members[self.members[0]].method
        assert isinstance(method, HAT)
        masks = self._masks()
        if method.mask == "last":
            masks = masks[:, -1:]
        elif method.mask == "cumulative":
            masks = masks.amax(dim=1, keepdim=True)
        gates = [self._gates(mask) for mask in masks.unbind(1)]
        features = self.backbone.under_each(self.backbone.prepare(texts), gates)
        each = torch.stack([self.head(under_one).log_softmax(-1) for under_one in features])
        return {MAIN_OUTPUT: each.logsumexp(dim=0) - np.log(len(each))}

    def attention(self, texts: Texts) -> Tensor | None:
        return self.backbone.attention(texts, self._gates(self._masks()[:, -1]))

    def export(self) -> Weights:
        # A stack's table also has rows for its other members' words, which this one never saw.
        parent = self.job.members[self.members[0]].parent
        seen = torch.from_numpy(self.backbone.table.ids)
        if parent:
            seen = torch.cat([seen, parent.weights["seen_words"]]).unique()
        return super().export() | {"masks": self._masks()[0].detach().cpu(), "seen_words": seen}

    def _masks(self) -> Tensor:
        own = torch.sigmoid(self.sharpness * self.embedding)
        return torch.cat([self.earlier_masks, own[:, None]], dim=1)

    def _gates(self, mask: Tensor) -> Gates:
        sizes = self.backbone.gate_sizes
        return dict(zip(sizes, mask.split(list(sizes.values()), dim=-1), strict=True))

    def _logits(self, words: object, mask: Tensor) -> Tensor:
        return self.head(self.backbone(words, self._gates(mask)))

    def _protect(self) -> None:
        used = self._gates(self.used)
        claims = {f"backbone.{name}": c for name, c in self.backbone.protection(used).items()}
        claims["head.weight"] = used["features"][..., None]
        for name, parameter in self.named_parameters():
            if name in (WORD_ROWS, "embedding"):
                continue
            if name not in claims and self.job.settings.clip is None:
                # It cannot move, so its gradient could matter only to the clipped norm.
                parameter.requires_grad_(False)
                continue
            whole = parameter.new_ones(len(parameter), *[1] * (parameter.dim() - 1))
            claim = claims.get(name, whole).clone()
            self.register_buffer(f"claim{len(self._protected)}", claim, False)
            self._protected.append(parameter)
        for index, member in enumerate(self.job.members):
            assert member.parent
            self.backbone.table.freeze(index, member.parent.weights["seen_words"].numpy())


def _earlier_masks(member: Member, units: int) -> np.ndarray:
    return member.parent.weights["masks"].numpy() if member.parent else np.zeros((0, units))
