"""The architectures and methods that a sweep lists, with the values given for their settings."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel

from dgsweep.errors import SettingError, choose
from dgsweep.sweeps.checking import as_list, as_mapping, check_keys, checked, name_and_settings
from dgsweep.sweeps.document import Place
from dgsweep_trainers.settings import Component, Range, Settings, TrainSettings

Kind = TypeVar("Kind", bound=Component)
# For each setting that was given: its one value or the values to search, or a range to draw from.
Space = dict[str, tuple[Any, ...] | Range]


class _GivenRange(Settings):
    low: float
    high: float
    scale: Literal["log", "linear", "integer"] = "log"


@dataclass(frozen=True)
class Entry(Generic[Kind]):
    kind: type[Kind]
    label: str
    settings: Space
    train: Space
    place: Place


def read_entries(value: Any, kinds: Mapping[str, type[Kind]], key: str) -> list[Entry[Kind]]:
    entries = []
    for index, item in enumerate(as_list(value, (key,))):
        place = (key, index)
        name, given = name_and_settings(item, place)
        kind = kinds[choose(key.removesuffix("s"), name, kinds, place)]
        check_keys(given, [*kind.model_fields, "train", "label"], place)
        train = read_space(given.pop("train", None), TrainSettings, (*place, "train"))
        label = str(given.pop("label", None) or "")
        entries.append(Entry(kind, label, read_space(given, kind, place), train, place))
    return _labelled(entries)


def read_space(value: Any, model: type[BaseModel], place: Place) -> Space:
    given = as_mapping(value, place)
    check_keys(given, list(model.model_fields), place)

    def valid(key: str, item: Any) -> Any:
        return getattr(checked(model, {key: item}, place), key)

    space: Space = {}
    for key, values in given.items():
        if isinstance(values, dict):
            span = Range(**checked(_GivenRange, values, (*place, key)).model_dump())
            if span.low >= span.high or (span.scale == "log" and span.low <= 0):
                raise SettingError((*place, key), "needs low < high, and low > 0 on a log scale")
            is_whole = isinstance(valid(key, span.low), int) & isinstance(
                valid(key, span.high), int
            )
            space[key] = replace(span, scale="integer") if is_whole else span
        else:
            items = [None] if values is None else as_list(values, (*place, key))
            space[key] = tuple(dict.fromkeys(valid(key, item) for item in items))
    return space


def _labelled(entries: list[Entry[Kind]]) -> list[Entry[Kind]]:
    """Labels each entry with its name, and with its settings too if another entry has that name."""
    names = Counter(entry.kind.name for entry in entries if not entry.label)
    labelled: dict[str, Entry[Kind]] = {}
    for entry in entries:
        given = [
            f"{key}={_brief(values)}" for key, values in (entry.settings | entry.train).items()
        ]
        detail = f"({', '.join(given)})" if given and names[entry.kind.name] > 1 else ""
        label = entry.label or entry.kind.name + detail
        if label in labelled:
            raise SettingError(entry.place, f"{label} is listed twice")
        labelled[label] = replace(entry, label=label)
    return list(labelled.values())


def _brief(values: tuple[Any, ...] | Range) -> str:
    if isinstance(values, Range):
        return f"{values.low:g}..{values.high:g}"
    return "|".join(f"{v:g}" if isinstance(v, float) else json.dumps(v).strip('"') for v in values)
