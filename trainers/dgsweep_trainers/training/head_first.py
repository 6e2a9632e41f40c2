"""Trains the head on a frozen backbone, so that its first errors do not distort the features."""

from torch import Tensor

from dgsweep_trainers.learner import Learner
from dgsweep_trainers.optimiser import Group
from dgsweep_trainers.state.tensors import trainable
from dgsweep_trainers.training.loop import Loop


def train_head(learner: Learner) -> None:
    """Trains everything but the backbone, for `head_epochs` epochs (Kumar et al., 2022)."""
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
        backbone = list(self.learner.backbone.parameters())
        return {name: group.without(backbone) for name, group in super().groups().items()}

    def start_training(self) -> None:
        super().start_training()
        self.learner.backbone.eval()

    def update(self, loss: Tensor, group: str = "model") -> None:
        if loss.requires_grad:
            super().update(loss, group)
