"""Every architecture and method, by the name that sweep files use."""

from dgsweep_trainers.adaptation import settings as adaptation
from dgsweep_trainers.architectures import settings as architectures
from dgsweep_trainers.direct import settings as direct
from dgsweep_trainers.generalization import settings as generalization
from dgsweep_trainers.sequential import settings as sequential
from dgsweep_trainers.settings import ArchitectureSettings, MethodSettings

# Part of every stage's key: raise it when the shared loop's numbers change.
LOOP_VERSION = 1
# Part of the key of a stage with a plug-in: raise it when a change to the loop can alter the
# numbers of plug-ins, but not those of the built-in methods and architectures.
PLUGIN_VERSION = 2

ARCHITECTURES: dict[str, type[ArchitectureSettings]] = {
    kind.name: kind for kind in architectures.ALL
}
METHODS: dict[str, type[MethodSettings]] = {
    kind.name: kind for kind in (*sequential.ALL, *generalization.ALL, *adaptation.ALL, *direct.ALL)
}
# What trains the single-source models that a ranked ordering starts from.
PLAIN_TRAINING = sequential.Init()
