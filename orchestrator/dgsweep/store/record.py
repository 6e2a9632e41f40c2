"""What a finished stage leaves in the store."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

# The output that a trial is scored on. Others are a method's further heads, and `epoch-N`.
FINAL = "final"
NOT_SCORED, UNREADABLE = -1, -2


@dataclass(frozen=True)
class Record:
    # Settings, learning curve, timings, device and versions; docs/store.md lists the keys.
    metadata: dict[str, Any]
    # Ascending numbers of the labelled rows that the stage's chain did not train on.
    rows: np.ndarray
    # Class probabilities for those rows, as [rows, classes], by output.
    probabilities: dict[str, np.ndarray]

    _predicted: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def predicted(self, output: str, data_rows: int) -> np.ndarray:
        """The likeliest class of every row of the data, and a negative mark where there is none."""
        if output not in self._predicted:
            self._predicted[output] = np.full(data_rows, NOT_SCORED, dtype=np.int16)
            found = self.probabilities[output]
            self._predicted[output][self.rows] = found.argmax(axis=1)
            if self.metadata.get("diagnostics", {}).get("unreadable"):
                self._predicted[output][self.rows[~found.any(axis=1)]] = UNREADABLE
        return self._predicted[output]

    def to_table(self) -> pa.Table:
        columns = {"row": self.rows.astype(np.int32)}
        for output, values in self.probabilities.items():
            by_class = np.ascontiguousarray(values.T, dtype=np.float32)
            columns |= {f"{output}/{label}": column for label, column in enumerate(by_class)}
        return pa.table(columns, metadata={"dgsweep": json.dumps(self.metadata)})

    @classmethod
    def from_table(cls, table: pa.Table) -> "Record":
        by_output: dict[str, list[np.ndarray]] = {}
        for name in table.column_names[1:]:
            by_output.setdefault(name.rpartition("/")[0], []).append(table[name].to_numpy())
        probabilities = {output: np.stack(parts, axis=1) for output, parts in by_output.items()}
        metadata = json.loads(table.schema.metadata[b"dgsweep"])
        return cls(metadata, table["row"].to_numpy(), probabilities)
