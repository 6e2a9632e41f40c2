"""Turns cells into a corpus, accounting for every row that is left out."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgsweep.datasets.corpus import Corpus, LeftOut
from dgsweep.datasets.limits import MAX_CLASSES, MAX_DOMAINS, MAX_TEXT_LENGTH
from dgsweep.datasets.own.cells import Cells
from dgsweep.datasets.own.columns import joined_text
from dgsweep.datasets.own.names import NONE, Names, key_of, spelling
from dgsweep.datasets.own.settings import BY_FILE, DataSettings, as_tuple
from dgsweep.datasets.splits import text_ids
from dgsweep.errors import InputError, SettingError, unknown
from dgsweep.wording import listed, setting_option

# What programs write for a missing value, and what a class could also be called.
_MAYBE_MISSING = {"na", "n/a", "#n/a", "nan", "null", "\\n", "?", "-"}
_ROWS_PER_NAME = 3
_FEW_CLASSES, _LARGE_CLASS = 10, 20


def read_corpus(source: DataSettings, files: list[Path], passed_over: list[Path]) -> Corpus:
    names = listed([path.name for path in passed_over], 10)
    return _Reader(source, Cells(source, files), [f"Not read: {names}."] if names else []).corpus()


class _Reader:
    def __init__(self, source: DataSettings, cells: Cells, remarks: list[str]) -> None:
        self._remarks = remarks
        self._source, self._cells, self._roles = source, cells, cells.roles()
        self._kept = np.ones(len(cells.table), bool)
        self._left_out: LeftOut = {}
        for sheet in cells.sheets:
            for reason, lines in sheet.skipped.items():
                self._left_out.setdefault(reason, {})[sheet.origin] = lines

    def corpus(self) -> Corpus:
        cells = self._cells
        domains, labels, groups = self._domains(), self._labels(), self._groups()
        texts = self._texts()
        # One after the other, so that no more than two copies of the texts exist at once.
        cells.table = None
        texts = texts.combine_chunks()
        self._check_lengths(texts)
        self._leave_out(pc.binary_length(texts).to_numpy() == 0, "no text")
        ids = text_ids(texts)
        if self._source.max_rows:
            self._sample(domains, labels, ids)
        rows = np.flatnonzero(self._kept)
        # By domain, so that one file and a file for each are the same data.
        rows = rows[np.argsort(domains.numbers[rows], kind="stable")]
        domains, labels = domains.only(rows), labels.only(rows)
        self._check(domains, labels)
        return Corpus(
            domains=tuple(domains.keys),
            labels=tuple(labels.spellings),
            domain=domains.numbers,
            label=labels.numbers,
            texts=texts.take(rows),
            text_id=ids[rows],
            group=None if groups is None else groups[rows],
            columns=self._columns(),
            remarks=(
                *self._remarks,
                *(
                    f"{Path(sheet.origin).name}: {'; '.join(sheet.all_remarks())}."
                    for sheet in cells.sheets
                    if sheet.all_remarks()
                ),
            ),
            left_out=self._left_out,
            origins=tuple(sheet.origin for sheet in cells.sheets),
            origin=cells.sheet_numbers[rows].astype(np.int32),
            line=cells.lines[rows],
        )

    def _texts(self) -> pa.ChunkedArray:
        batches = self._cells.table.select(self._roles.text).to_batches()
        return pa.chunked_array([joined_text(batch.columns) for batch in batches])

    def _columns(self) -> dict[str, str | list[str]]:
        roles, shown = self._roles, self._cells.shown
        texts = [shown[key] for key in roles.text]
        return {
            "text": texts if len(texts) > 1 else texts[0],
            "label": shown[roles.label],
            "domain": shown[roles.domain] if roles.domain else BY_FILE,
        } | ({"group": shown[roles.group]} if roles.group else {})

    def _domains(self) -> Names:
        cells, key = self._cells, self._roles.domain
        if key:
            domains = Names.of(cells.unmerged(key))
            self._check_names("domain", key, domains, MAX_DOMAINS)
        else:
            names = list(map(spelling, cells.file_domains))
            domains = Names(cells.sheet_numbers, names).renamed(names)
        excluded = set(map(key_of, as_tuple(self._source.exclude)))
        if strays := excluded - set(domains.keys):
            raise SettingError(("data", "exclude"), unknown("domain", min(strays), domains.keys))
        self._leave_out(domains.numbers == NONE, "no domain")
        self._leave_out(domains.among(excluded), "its domain is in `exclude`")
        return domains

    def _labels(self) -> Names:
        source, labels = self._source, Names.of(self._cells.unmerged(self._roles.label))
        missing = set(map(key_of, as_tuple(source.unlabelled)))
        labels = labels.renamed(["" if n.lower() in missing else n for n in labels.spellings])
        if source.labels is not None:
            return self._mapped(labels, source.labels)
        self._check_names("label", self._roles.label, labels, MAX_CLASSES)
        doubtful = [name for name in labels.spellings if name.lower() in _MAYBE_MISSING]
        if lists := [
            name for name in labels.spellings if re.fullmatch(r'[\[{].*", ".*[\]}]', name)
        ]:
            message = f"holds lists, such as {lists[0][:60]}, and each row can have one label"
            raise SettingError(("data", "label"), message)
        if doubtful and "+" not in labels.spellings and source.unlabelled is None:
            row = int(labels.among({doubtful[0].lower()}).argmax())
            raise SettingError(
                ("data",),
                f"the label {doubtful[0]!r} ({self._cells.place(row)}) may be a class or mean no"
                f" label. Add {setting_option('unlabelled', doubtful[0])} for none, or"
                " --set 'data.unlabelled=[]' to keep it as a class",
            )
        self._check_for_a_slip(labels)
        return labels

    def _check_for_a_slip(self, labels: Names) -> None:
        """Refuses a class of one row among a few large ones, which is a typing error or a broken
        cell.
        """
        counts = np.bincount(labels.numbers[self._kept] + 1, minlength=len(labels.keys) + 1)[1:]
        if 1 in counts and len(counts) <= _FEW_CLASSES and counts.max() >= _LARGE_CLASS:
            lone = counts.tolist().index(1)
            name = labels.spellings[lone]
            place = self._cells.place(int((labels.numbers == lone).argmax()))
            raise SettingError(
                ("data",),
                f"the label {name!r} occurs once ({place}), which is too few for a class. Correct"
                f" it, add {setting_option('unlabelled', name)}, or list the classes in `labels`",
            )

    def _mapped(self, labels: Names, given: dict[str, str | bool | None]) -> Names:
        mapping = {key_of(old): "" if new is None else spelling(new) for old, new in given.items()}
        if not mapping.keys() & set(labels.keys):
            found = ", ".join(labels.spellings[:20]) or "none"
            raise SettingError(("data", "labels"), f"maps none of the labels, which are {found}")
        dropped = [key for key in labels.keys if not mapping.get(key)]
        for key in dropped[:10]:
            self._leave_out(labels.among({key}), f"`labels` has no class for {key!r}")
        self._leave_out(labels.among(set(dropped)), "`labels` has no class for its label")
        return labels.renamed([mapping.get(key, "") for key in labels.keys])

    def _groups(self) -> np.ndarray | None:
        if not self._roles.group:
            return None
        return Names.of(self._cells.unmerged(self._roles.group)).numbers

    def _sample(self, domains: Names, labels: Names, ids: np.ndarray) -> None:
        """Keeps `max_rows` of each domain by a hash of the text, so a larger sample extends a
        smaller.
        """
        kinds = np.where(self._kept, 2 * domains.numbers + (labels.numbers == NONE), NONE)
        # Splits deal rows out in order of id, so the sample goes by the id's other end.
        order = np.lexsort((ids.byteswap(), kinds))
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
        self._leave_out(ranks >= (self._source.max_rows or 0), "beyond `max_rows`")

    def _leave_out(self, rows: np.ndarray, reason: str) -> None:
        cells, rows = self._cells, rows & self._kept
        for number in np.unique(cells.sheet_numbers[rows]):
            lines = cells.lines[rows & (cells.sheet_numbers == number)].tolist()
            self._left_out.setdefault(reason, {})[cells.sheets[number].origin] = lines
        self._kept &= ~rows

    def _check_lengths(self, texts: pa.Array) -> None:
        lengths = pc.utf8_length(texts).to_numpy()
        if lengths.max() > MAX_TEXT_LENGTH:
            raise InputError(
                f"{self._cells.place(int(lengths.argmax()))}: a text of {lengths.max():,}"
                f" characters, and the limit is {MAX_TEXT_LENGTH:,}; shorten it"
            )

    def _check_names(self, role: str, key: str, names: Names, limit: int) -> None:
        count, rows = len(names.spellings), int((names.numbers != NONE).sum())
        if count > limit or (count > 10 and count * _ROWS_PER_NAME > rows):
            remedy = ", or group its values with `labels`" if role == "label" else ""
            raise SettingError(
                ("data", role),
                f"the column {self._cells.shown[key]!r} has {count:,} different values in {rows:,}"
                f" rows, so it looks like ids or measurements and not like {role}s (the limit is"
                f" {limit:,}). Name another column as `{role}`{remedy}",
            )

    def _check(self, domains: Names, labels: Names) -> None:
        column, path = self._cells.shown[self._roles.label], self._source.path
        if len(labels.spellings) < 2:
            found = (
                f"only the class {labels.spellings[0][:60]!r}" if labels.spellings else "no labels"
            )
            raise InputError(
                f"{path} has {found} in its column {column!r}, among the rows with a text and a"
                " domain. Two classes are needed: add rows, or check `label` and `labels`."
            )
        labelled = replace(domains, numbers=domains.numbers[labels.numbers != NONE])
        if len(names := labelled.renamed(domains.keys).spellings) < 2:
            raise InputError(
                f"{path} has labelled rows of one domain, {names[0]!r}, and one must be held out"
                " from another. Name a `domain` column with two values or more, or give a folder"
                " with a file for each domain."
            )
        if len(domains.spellings) > MAX_DOMAINS:
            raise InputError(f"{path} has over {MAX_DOMAINS:,} domains, the limit; merge some")
