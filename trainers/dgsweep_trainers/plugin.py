"""What a plug-in imports. docs/extending.md shows how each is used."""

from dgsweep_trainers.architectures.word_level.plain import WordNetwork
from dgsweep_trainers.generalization.erm import ERM, Sources
from dgsweep_trainers.generalization.settings import ERM as ERMSettings
from dgsweep_trainers.learner import Learner, Stepper
from dgsweep_trainers.settings import ArchitectureSettings, MethodSettings, Range

__all__ = [
    "ERM",
    "ArchitectureSettings",
    "ERMSettings",
    "Learner",
    "MethodSettings",
    "Range",
    "Sources",
    "Stepper",
    "WordNetwork",
]
