"""The ways in which a method meets its source domains. A method names one as its `course`."""

from abc import ABC, abstractmethod

Domains = tuple[str, ...]


class TrainingProtocol(ABC):
    name: str
    # Whether a trial trains on all its sources at once, so that each target has one trial.
    is_pooled = False
    # Whether each target has a trial for each of the sweep's orderings.
    has_orderings = False
    # Whether each target has a trial for each of its sources.
    is_per_source = False
    # Whether a trial is a chain with a stage for each source.
    is_sequential = False

    @abstractmethod
    def stage_domains(self, domains: Domains) -> list[Domains]:
        """Returns the domains of each stage of a trial that meets these, in this order."""

    @property
    def uses_every_source(self) -> bool:
        return self.is_pooled or self.is_sequential

    def orderings(self, sources: Domains) -> list[Domains]:
        """Returns the ordering of each of a target's trials, if the sweep does not give them."""
        return [(source,) for source in sources] if self.is_per_source else [()]


class Pooled(TrainingProtocol):
    name, is_pooled = "pooled", True

    def stage_domains(self, domains: Domains) -> list[Domains]:
        return [domains]


class Sequential(TrainingProtocol):
    name, has_orderings, is_sequential = "sequential", True, True

    def stage_domains(self, domains: Domains) -> list[Domains]:
        return [(name,) for name in domains]


class EachSource(TrainingProtocol):
    name, is_per_source = "each", True

    def stage_domains(self, domains: Domains) -> list[Domains]:
        return [domains[-1:]]


class LastSource(EachSource):
    """Trains fresh weights on the last domain of each ordering."""

    name, has_orderings, is_per_source = "last", True, False


PROTOCOLS = {each.name: each for each in (Pooled(), Sequential(), EachSource(), LastSource())}
