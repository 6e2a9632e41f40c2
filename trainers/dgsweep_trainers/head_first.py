"""Trains the head on a frozen backbone, so that its first errors do not distort the features."""

from dataclasses import replace

from torch import Tensor

from dgsweep_trainers.learner import Learner
from dgsweep_trainers.loop import Loop
from dgsweep_trainers.optimiser import Group


def train_head(learner: Learner) -> None:
    """The head is all that is not the backbone (Kumar et al., 2022)."""
    trainable = [p for p in learner.backbone.parameters() if p.requires_grad]
    learner.backbone.requires_grad_(False)
    loop = _HeadLoop(learner)
    for epoch in range(loop.settings.epochs):
        loop.epoch, loop.step_in_epoch = epoch, 0
        loop.train_epoch()
    for parameter in trainable:
        parameter.requires_grad_()


class _HeadLoop(Loop):
    def __init__(self, learner: Learner) -> None:
        usual = learner.job.settings
        changes = {"epochs": usual.head_epochs, "lr": usual.head_lr, "averaging": "none"}
        super().__init__(learner, usual.model_copy(update=changes))

    def groups(self) -> dict[str, Group]:
        def free(parameters: list[Tensor]) -> list[Tensor]:
            return [parameter for parameter in parameters if parameter.requires_grad]

        groups = {
            name: replace(group, decayed=free(group.decayed), undecayed=free(group.undecayed))
            for name, group in super().groups().items()
        }
        return {name: group for name, group in groups.items() if group.parameters}

    def start_training(self) -> None:
        super().start_training()
        self.learner.backbone.eval()

    def update(self, loss: Tensor, group: str = "model") -> None:
        if group in self.optimisers and loss.requires_grad:
            super().update(loss, group)
