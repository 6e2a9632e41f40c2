"""Trains the head on a frozen backbone, so that its first errors do not distort the features."""

from dataclasses import replace

from torch import Tensor

from dgsweep_trainers.learner import Learner
from dgsweep_trainers.optimiser import Group
from dgsweep_trainers.state.tensors import trainable
from dgsweep_trainers.training.loop import Loop


def train_head(learner: Learner) -> None:
    """The head is all that is not the backbone (Kumar et al., 2022)."""
    loop, free = _HeadLoop(learner), trainable(learner.backbone)
    learner.backbone.requires_grad_(False)
    for epoch in range(loop.settings.epochs):
        loop.epoch, loop.step_in_epoch = epoch, 0
        loop.train_epoch()
    for parameter in free.values():
        parameter.requires_grad_()


class _HeadLoop(Loop):
    def __init__(self, learner: Learner) -> None:
        usual = learner.job.settings
        changes = {"epochs": usual.head_epochs, "lr": usual.head_lr, "averaging": "none"}
        super().__init__(learner, usual.model_copy(update=changes))

    def groups(self) -> dict[str, Group]:
        backbone = set(self.learner.backbone.parameters())

        def head(parameters: list[Tensor]) -> list[Tensor]:
            return [parameter for parameter in parameters if parameter not in backbone]

        return {
            name: replace(group, decayed=head(group.decayed), undecayed=head(group.undecayed))
            for name, group in super().groups().items()
        }

    def start_training(self) -> None:
        super().start_training()
        self.learner.backbone.eval()

    def update(self, loss: Tensor, group: str = "model") -> None:
        if loss.requires_grad:
            super().update(loss, group)
