"""Everything that a report says, in the order in which it says it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

from dgsweep.analysis.answer import Answer, answer
from dgsweep.analysis.ensembles import ensemble_table
from dgsweep.analysis.evaluation import Evaluation
from dgsweep.analysis.search import search_table
from dgsweep.analysis.selected_runs import SelectedRuns
from dgsweep.analysis.selection import RULES
from dgsweep.analysis.sources import source_tables
from dgsweep.analysis.study import Study
from dgsweep.analysis.table import Table
from dgsweep.analysis.tables import ArchitectureTables
from dgsweep.errors import choose

_SUITES_OF_THE_PAPERS = ("amazon", "amazon-full", "amazon-unseen", "diverse")


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    tables: list[Table]


class Outline(ABC):
    """The content of a report, which each format prints in its own way."""

    title: str
    data: str

    @cached_property
    @abstractmethod
    def answer(self) -> Answer: ...

    @cached_property
    @abstractmethod
    def sections(self) -> list[Section]: ...

    @property
    @abstractmethod
    def parts(self) -> "list[tuple[str, Report]]":
        """The reports that it holds, each with the prefix of its tables' and figures' keys."""

    @property
    def tables(self) -> list[Table]:
        return [table for section in self.sections for table in section.tables]


class Report(Outline):
    """The report of one study. It follows the first selection rule, and adds the others' scores."""

    def __init__(self, study: Study) -> None:
        self.manifest = study.manifest
        rules = (RULES[choose("rule", name, RULES, ())] for name in self.manifest.select)
        self.selected, *self._other_rules = (SelectedRuns(study, rule) for rule in rules)
        self.title = self.manifest.name
        self.data = f"Data: {self.manifest.data}, {self.manifest.description}."

    @cached_property
    def answer(self) -> Answer:
        return answer(self.selected)

    @cached_property
    def architectures(self) -> list[ArchitectureTables]:
        return _by_architecture(self.selected)

    @cached_property
    def summary(self) -> list[Table]:
        others = [each for rule in self._other_rules for each in _by_architecture(rule)]
        return [each.by_target() for each in self.architectures + others]

    @cached_property
    def sections(self) -> list[Section]:
        each, targets = self.architectures, self.selected.targets
        orderings = [a.by_policy() for a in each] + [
            a.by_ordering(t) for a in each for t in targets
        ]
        sections = [
            ("scores", "Scores", self.summary),
            ("gaps", "Are the gaps real?", [a.against_baselines() for a in each]),
            ("details", "Details", [t for a in each for t in (a.in_detail(), a.chosen_settings())]),
            ("search", "The search", [search_table(self.selected)]),
            ("orderings", "Orderings", orderings),
            (
                "sources",
                "Single sources",
                source_tables(Evaluation(self.selected, self.selected.arms)),
            ),
            ("ensembles", "Ensembles", [ensemble_table(self.selected)]),
        ]
        if self.manifest.data in _SUITES_OF_THE_PAPERS:
            from dgsweep.analysis.papers.claims import claims_table
            from dgsweep.analysis.papers.tables import paper_tables

            sections.append(("claims", "Claims", [claims_table(self.selected)]))
            sections.append(("papers", "The papers' tables", list(paper_tables(self.selected))))
        filled = ((key, title, [t for t in tables if t.rows]) for key, title, tables in sections)
        return [Section(key, title, tables) for key, title, tables in filled if tables]

    @property
    def parts(self) -> "list[tuple[str, Report]]":
        return [("", self)]


def _by_architecture(selected: SelectedRuns) -> list[ArchitectureTables]:
    return [ArchitectureTables(selected, name) for name in selected.architectures]
