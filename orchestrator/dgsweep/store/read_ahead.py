"""Reads records ahead of their use, where a round trip for each would be slow."""

from collections.abc import Iterable

from dgsweep.store.record import Record
from dgsweep.store.store import Store

_WINDOW = 128
_KEPT = 4096


class ReadAhead:
    """Reads records in batches. `order` is the order in which they will mostly be asked for."""

    def __init__(self, store: Store, order: Iterable[str]) -> None:
        self._store, self._order = store, list(dict.fromkeys(order))
        self._places = {key: place for place, key in enumerate(self._order)}
        self._kept: dict[str, Record | None] = {}

    def read(self, key: str) -> Record | None:
        if key not in self._kept:
            if len(self._kept) > _KEPT:
                self._kept.clear()
            start = self._places.get(key, len(self._order))
            wanted = {key, *self._order[start : start + _WINDOW]} - self._kept.keys()
            self._kept |= dict.fromkeys(wanted) | self._store.read_records(wanted)
        return self._kept[key]
