"""Numbers the names of labels and domains, ignoring letter case, padding, and 5.0 for 5."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

NONE = -1


def spelling(value: object) -> str:
    text = " ".join(unicodedata.normalize("NFKC", str(value)).split())
    if re.fullmatch(r"-?\d(\.\d+)?[eE][-+]\d\d", text) and float(text).is_integer():
        return str(int(float(text)))
    whole = re.fullmatch(r"(?:\+|(-))?(\d+)(?:[.,]0{1,2})?", text)
    return f"{whole[1] or ''}{whole[2]}" if whole else text


def key_of(value: object) -> str:
    return spelling(value).lower()


def in_order(key: str) -> list[tuple[int, int, str]]:
    """Sorts 2 before 10."""
    parts = re.findall(r"(^-[0-9]{1,18}|[0-9]{1,18})|([^0-9]+)", key)
    return [(0, int(digits), digits) if digits else (1, 0, text) for digits, text in parts]


@dataclass(frozen=True)
class Names:
    # Each row's place in `spellings`, or NONE.
    numbers: np.ndarray
    spellings: list[str]

    @classmethod
    def of(cls, cells: pa.ChunkedArray) -> "Names":
        coded = cells.combine_chunks().fill_null("").dictionary_encode()
        raw = cls(coded.indices.to_numpy(), coded.dictionary.to_pylist())
        return raw.renamed(list(map(spelling, raw.spellings)))

    @property
    def keys(self) -> list[str]:
        return [name.lower() for name in self.spellings]

    def renamed(self, new_names: list[str]) -> "Names":
        """Merges equal names under their commonest spelling, and drops empty and unused ones."""
        counts = np.bincount(self.numbers + 1, minlength=len(new_names) + 1)[1:].tolist()
        uses: Counter[str] = Counter()
        for name, count in zip(new_names, counts, strict=True):
            uses[name] += count
        commonest = {name.lower(): name for name, n in uses.most_common()[::-1] if name and n}
        order = {key: at for at, key in enumerate(sorted(commonest, key=in_order))}
        places = [order.get(name.lower(), NONE) for name in new_names]
        return Names(
            np.array([*places, NONE], np.int32)[self.numbers], [commonest[k] for k in order]
        )

    def only(self, rows: np.ndarray) -> "Names":
        return Names(self.numbers[rows], self.spellings).renamed(self.spellings)

    def among(self, keys: set[str]) -> np.ndarray:
        return np.array([*(key in keys for key in self.keys), False])[self.numbers]
