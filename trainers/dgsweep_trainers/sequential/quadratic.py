"""Init, EWC and IMM: one quadratic penalty on the distance from the inherited weights."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from dgsweep_trainers.devices.torch_private import mse_loss_backward
from dgsweep_trainers.job import Job, Member
from dgsweep_trainers.learner import Learner
from dgsweep_trainers.sequential.fisher import fisher_information
from dgsweep_trainers.sequential.settings import EWC, IMMMean, IMMMode
from dgsweep_trainers.settings import MethodSettings
from dgsweep_trainers.state.tensors import buffers, load, trainable
from dgsweep_trainers.state.weights import WORD_IDS, Weights, add, prefixed, section

# Added to each domain's Fisher in IMM-Mode, so that weights without any take the plain mean.
_FISHER_FLOOR = 1e-12
_NO_REDUCTION = 0


class QuadraticRegulariser(Learner):
    """Minimises CE + ½ Σ stiffness · (θ − anchor)², and then merges the models for IMM.

    The penalty is never computed: its gradient is written straight into the gradient buffers.
    It covers the parameters that are not frozen when the stage starts.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._names: dict[Tensor, str] = {}
        # By member: the Fisher summed over earlier domains, where the method has a use for it.
        self._fisher_sums: list[Weights] = [{} for _ in job.members]
        self._is_regularised = any(m.parent and _strength(m) is not None for m in job.members)

    def before_training(self) -> None:
        if not self._is_regularised:
            return
        self._names = {parameter: name for name, parameter in trainable(self).items()}
        self._sum_earlier_fishers()
        for index, parameter in enumerate(self._names):
            parts = [self._stiffness(member, parameter) for member in self.members]
            stiffness = torch.cat(torch.broadcast_tensors(*parts))
            self.register_buffer(f"anchor{index}", parameter.detach().clone(), False)
            self.register_buffer(f"half_stiffness{index}", stiffness / 2, False)

    def start_gradients(self, parameters: list[Tensor], gradients: list[Tensor]) -> None:
        if not self._is_regularised:
            super().start_gradients(parameters, gradients)
            return
        penalties = self._penalties()
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if (penalty := penalties.get(parameter)) is None:
                gradient.zero_()
                continue
            anchor, half_stiffness = penalty
            # This is 2 · half_stiffness · (parameter − anchor), in one pass.
            mse_loss_backward(half_stiffness, parameter, anchor, _NO_REDUCTION, grad_input=gradient)

    @torch.no_grad()
    def finish(self) -> None:
        index = self.members[0]
        member = self.job.members[index]
        if not member.parent or not isinstance(member.method, IMMMean | IMMMode):
            return
        earlier, before = member.parent.stages, self._fisher_sums[index]
        fisher = fisher_information(self, self.job.train) if before else {}
        even_share = earlier / (earlier + 1)
        for parameter, (anchor, _) in self._penalties().items():
            if not parameter.requires_grad:
                continue
            share: Tensor | float = even_share
            if fisher:
                old = self._importance(before, parameter) + earlier * _FISHER_FLOOR
                new = self._importance(fisher, parameter) + _FISHER_FLOOR
                share = (old / (old + new)).to(parameter)
            parameter.lerp_(anchor, share)
        self._merge_statistics(member.parent.weights, even_share)
        self._fisher_sums[index] = add(fisher, before)

    def export(self) -> Weights:
        index = self.members[0]
        method = self.job.members[index].method
        forgets = isinstance(method, EWC) and method.memory == "last"
        return super().export() | ({} if forgets else prefixed("fisher", self._fisher_sums[index]))

    def shared_with_children(self, child_methods: Sequence[MethodSettings]) -> Weights:
        """Returns the Fisher at these weights, if several children would each compute it."""
        if self.job.runtime.process_group.size > 1:
            return {}
        merged = isinstance(self.job.members[self.members[0]].method, IMMMode)
        needs = Counter(_estimator(child, merged) for child in child_methods)
        shared: Weights = {}
        for estimator, count in needs.items():
            if estimator and count > 1:
                # If it fails, the children try for themselves, and only they fail.
                with suppress(Exception):
                    fisher = fisher_information(self, self.job.train, estimator == "per-batch")
                    shared |= prefixed(f"{estimator}-fisher", fisher)
        return shared

    def _penalties(self) -> dict[Tensor, tuple[Tensor, Tensor]]:
        """Returns each penalised parameter's anchor, and half its stiffness."""
        return {
            parameter: (getattr(self, f"anchor{index}"), getattr(self, f"half_stiffness{index}"))
            for index, parameter in enumerate(self._names)
        }

    def _importance(self, fisher: Weights, parameter: Tensor) -> Tensor:
        """Returns the parameter's Fisher, which is zero if it was frozen when that was measured."""
        name = self._names[parameter]
        if name not in fisher:
            return parameter.new_zeros([1] * parameter.dim())
        return self.backbone.aligned(fisher, name).to(parameter.device)

    def _merge_statistics(self, parent: Weights, share: float) -> None:
        """Averages the backbone's running statistics with the parent's. They have no Fisher."""
        merged = {}
        for name, own in buffers(self.backbone).items():
            old = parent.get(f"backbone.{name}")
            if old is not None and own.is_floating_point() and old.shape == own.shape:
                mean = own.lerp(old.to(own), share)
                merged[name] = mean.where(mean.isfinite(), own)
        load(self.backbone, merged, self.job.runtime.device)

    def _sum_earlier_fishers(self) -> None:
        computed: dict[tuple[int, str], Weights] = {}
        for index, member in enumerate(self.job.members):
            method, parent = member.method, member.parent
            if not parent or not isinstance(method, EWC | IMMMode):
                continue
            carried = section("fisher", parent.weights)
            if not (estimator := _estimator(method, merged=bool(carried))):
                self._fisher_sums[index] = carried
                continue
            fisher = section(f"{estimator}-fisher", parent.weights)
            if fisher.keys() - {WORD_IDS} != set(self._names.values()):
                # The parent had other parameters, or had frozen others.
                fisher = {}
            if not (fisher := fisher or computed.get((id(parent), estimator), {})):
                with self.only(index):
                    fisher = fisher_information(self, parent.train, estimator == "per-batch")
                computed[id(parent), estimator] = fisher
            self._fisher_sums[index] = add(fisher, carried)
            self.diagnostics[index]["mean_fisher"] = _mean(fisher)

    def _stiffness(self, index: int, parameter: Tensor) -> Tensor:
        member = self.job.members[index]
        strength = _strength(member) or 0.0
        if not (member.parent and isinstance(member.method, EWC)):
            return parameter.new_full([1] * parameter.dim(), strength)
        if member.method.memory == "mean":
            strength /= member.parent.stages
        return (strength * self._importance(self._fisher_sums[index], parameter)).to(parameter)


def _estimator(method: MethodSettings, merged: bool) -> str | None:
    """Returns the kind of Fisher that the method needs of its parent, or None if it needs none.

    If the parent was `merged` by IMM-Mode, its stored sum already includes its own domain.
    """
    if isinstance(method, EWC):
        return method.fisher
    return "per-example" if isinstance(method, IMMMode) and not merged else None


def _strength(member: Member) -> float | None:
    method = member.method
    return method.strength if isinstance(method, EWC | IMMMean | IMMMode) else None


def _mean(fisher: Weights) -> float:
    values = [value for name, value in fisher.items() if name != WORD_IDS]
    return sum(float(value.sum()) for value in values) / max(1, sum(map(torch.numel, values)))
