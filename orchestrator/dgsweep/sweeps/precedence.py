"""An entry's own `train` beats the sweep's, but --set beats anything in the file."""

from typing import Any

from dgsweep.errors import SettingError
from dgsweep.sweeps.document import Document
from dgsweep.sweeps.entries import Entry, Space
from dgsweep_trainers.settings import ArchitectureSettings, MethodSettings


def follows_train(method: type[MethodSettings], name: str) -> bool:
    """Whether the method takes this setting from the sweep's or an architecture's `train`."""
    return method.takes_steps or name == "class_weights"


def drop_overruled(
    document: Document,
    train: Space,
    architectures: list[Entry[ArchitectureSettings]],
    methods: list[Entry[MethodSettings]],
) -> bool:
    """Removes from the file's entries the settings that --set gives more widely, if any.

    The document itself changes, because it is what a launch sends.
    """

    def is_set(entry: Entry[Any], name: str) -> bool:
        return name in entry.train and document.is_set((*entry.place, "train", name))

    def is_set_for_all(name: str) -> bool:
        is_given = any(place[:2] in (("train",), ("train", name)) for place in document.overridden)
        return is_given and name in train

    overruled: list[tuple[Entry[Any], str]] = [
        (entry, name) for entry in architectures for name in entry.train if is_set_for_all(name)
    ]
    for method in methods:
        for name in (name for name in method.train if follows_train(method.kind, name)):
            # An architecture's `train` is set on its own, and not by listing the architectures.
            reached = [
                any(p[:3] == (*each.place, "train") for p in document.overridden)
                and is_set(each, name)
                for each in ([] if method.kind.network else architectures)
            ]
            if is_set_for_all(name) or (reached and all(reached)):
                overruled.append((method, name))
            elif any(reached) and not is_set(method, name):
                raise SettingError(
                    (*method.place, "train", name),
                    f"{method.label} would take this on every architecture, whatever --set gives"
                    f" one of them; remove it, or use --set train.{name}",
                )
    overruled = [(entry, name) for entry, name in overruled if not is_set(entry, name)]
    for entry, name in overruled:
        key, index = entry.place
        items = document.values[str(key)]
        del (items[int(index)] if isinstance(items, list) else items)["train"][name]
    return bool(overruled)
