"""Which columns hold the text, the label and the domain."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dgsweep.datasets.limits import MAX_DOMAINS
from dgsweep.datasets.own.headers import plain
from dgsweep.errors import SettingError
from dgsweep.wording import listed, setting_option

Column = str | int
USUAL_NAMES = {
    "text": "text body review content comment sentence message tweet description feedback",
    "label": "label class sentiment polarity rating stars intent",
    "domain": "domain product market source shop store country language year region brand genre",
}
# Either a label or a domain.
_GROUPINGS = ("category", "topic", "type")
HEADER_WORDS = frozenset([*" ".join(USUAL_NAMES.values()).split(), *_GROUPINGS])
DOMAIN_WORDS = frozenset([*USUAL_NAMES["domain"].split(), *_GROUPINGS])
_PLAIN_ENDINGS = ("text", "body", "label", "sentiment", "rating", "stars", "domain")
_ROWS_SAMPLED = 20_000
_SHORTEST_MEAN_TEXT = 8


def cell_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    # Not a number is how pandas saves a missing value.
    return None if value != value else str(value)


def column_keys(columns: Sequence[str]) -> list[str]:
    """Returns a key for each column: its plain name, with its position if that is not unique."""
    names = list(map(plain, columns))
    return [
        name if name and names.count(name) == 1 else f"{name} ({at})".strip()
        for at, name in enumerate(names)
    ]


def find_column(role: str, asked: Column, keys: Sequence[str], shown: Sequence[str]) -> str:
    if plain(asked) in keys:
        return plain(asked)
    if str(asked).isdecimal() and int(asked) < len(keys):
        return keys[int(asked)]
    twice = any(key.startswith(f"{plain(asked)} (") for key in keys)
    problem = f"more than one column {asked!r}" if twice else f"no column {asked!r}"
    raise SettingError(
        ("data", role),
        f"there is {problem}. The columns are {_listed(shown)}; give a name, or a position from 0",
    )


@dataclass(frozen=True)
class Profile:
    """What a sample of a column's values is like."""

    filled: int
    distinct: int
    is_prose: bool

    @classmethod
    def of(cls, values: pa.ChunkedArray) -> "Profile":
        step = max(1, len(values) // _ROWS_SAMPLED)
        sample = pa.concat_arrays([chunk[::step] for chunk in values.chunks if len(chunk)])
        sample = pc.utf8_lower(pc.utf8_trim_whitespace(sample.drop_null()))
        sample = sample.filter(pc.not_equal(sample, ""))
        if not len(sample):
            return cls(0, 0, False)
        # Words with a space between them, or in a script that has none: not ids, dates or links.
        wordy = pc.match_substring_regex(sample, r"\pL[\pM\pP]*\s+\S*\pL|\p{Lo}{4}")
        is_long = pc.mean(pc.binary_length(sample)).as_py() >= _SHORTEST_MEAN_TEXT
        return cls(len(sample), len(sample.unique()), is_long and pc.mean(wordy).as_py() > 0.5)

    @property
    def is_grouping(self) -> bool:
        return 2 <= self.distinct <= min(MAX_DOMAINS, self.filled / 4)


def candidates(role: str, profiles: Mapping[str, Profile]) -> list[str]:
    """The columns that could play a role: those named for it, or else those that look the part."""
    if role in profiles:
        return [role]
    usual = USUAL_NAMES[role].split()
    named = [key for key in profiles if _is_named(key, usual)]
    if role == "text":
        prose = [key for key, found in profiles.items() if found.is_prose]
        varied = [key for key in prose if not profiles[key].is_grouping]
        return [key for key in named if key in prose] or varied or named or prose
    groupings = [key for key, found in profiles.items() if found.is_grouping]
    if named := [key for key in named if key in groupings] or named:
        rivals = DOMAIN_WORDS if role == "domain" else set(usual)
        return named + [k for k in groupings if k not in named and rivals.intersection(k.split())]
    other = USUAL_NAMES["domain" if role == "label" else "label"].split()
    return [key for key in groupings if not _is_named(key, other)]


def _is_named(key: str, usual: list[str]) -> bool:
    """Says whether the column's name suits the role.

    A "review text" is a text, but a "product description" or a "travel class" need not be what its
    last word says.
    """
    last = _last_word(key)
    return last in usual and (last in _PLAIN_ENDINGS or (last == key and key != "description"))


def only_candidate(role: str, found: Sequence[str], shown: Mapping[str, str]) -> str:
    if len(found) == 1:
        return found[0]
    if found:
        names = [shown[key] for key in found]
        problem = f"the {role} could be in any of the columns {_listed(names)}"
    else:
        problem = (
            f"no column looks like the {role}. The columns are {_listed(list(shown.values()))}"
        )
    example = shown[found[0]] if found else "COLUMN"
    lacks_domain = role == "domain" and not found
    advice = ", or give a folder with a file for each domain" if lacks_domain else ""
    raise SettingError(
        ("data",), f"{problem}; name it, as in {setting_option(role, example)}{advice}"
    )


def _last_word(key: str) -> str:
    word = re.split(r"[ ./]", key)[-1]
    # Such as reviewText, whose letter case is gone by now.
    return "text" if word.endswith("text") and word != "context" else word


def _listed(names: Sequence[str]) -> str:
    return listed([repr(name[:40]) for name in names], 40)


def joined_text(parts: Sequence[pa.Array]) -> pa.Array:
    """Joins each row's cells into one text, normalised so that every format gives the same."""

    def cleaned(cells: pa.Array) -> pa.Array:
        cells = pc.replace_substring(pc.replace_substring(cells, "\r\n", "\n"), "\r", "\n")
        return pc.utf8_trim_whitespace(pc.utf8_normalize(cells.fill_null(""), "NFC"))

    if len(parts) == 1:
        return cleaned(parts[0])
    separator = pa.scalar("\n", parts[0].type)
    return cleaned(pc.binary_join_element_wise(*map(cleaned, parts), separator))
