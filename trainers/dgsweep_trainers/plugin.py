"""The classes that a plug-in subclasses or is handed. docs/extending.md shows their use."""

from dgsweep_trainers.architectures.backbone import Backbone
from dgsweep_trainers.architectures.word_level.plain import WordNetwork
from dgsweep_trainers.examples import Examples, Texts
from dgsweep_trainers.generalization.erm import ERM, Sources
from dgsweep_trainers.generalization.settings import ERM as ERMSettings
from dgsweep_trainers.job import Job
from dgsweep_trainers.learner import Learner, Stepper
from dgsweep_trainers.optimiser import Group
from dgsweep_trainers.settings import ArchitectureSettings, MethodSettings, Range

__all__ = [
    "ERM",
    "ArchitectureSettings",
    "Backbone",
    "ERMSettings",
    "Examples",
    "Group",
    "Job",
    "Learner",
    "MethodSettings",
    "Range",
    "Sources",
    "Stepper",
    "Texts",
    "WordNetwork",
]
