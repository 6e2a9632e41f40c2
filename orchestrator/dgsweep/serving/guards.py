"""Keeps a spreadsheet from running cells as formulas, and keeps their original values."""

import json
from collections import Counter
from dataclasses import replace

from dgsweep.reports.spreadsheet import is_formula
from dgsweep.serving.labelling import Batch, Labelled, free_names
from dgsweep.wording import counted, listed


def guarded(found: Labelled) -> Labelled:
    """Each column in which a cell will get an apostrophe is repeated at the end, as JSON strings.

    Those start with a quote, so they are no formulas, and they give the original text exactly.
    """
    # The header is written first, so the cells are counted in a pass of their own.
    rows = (cells for _, cells in found.read_again().rows)
    counts = Counter(at for cells in rows for at, cell in enumerate(cells) if is_formula(cell))
    places, columns = sorted(counts), found.sheet.columns
    names = free_names([f"{columns[at]}_json" for at in places], [*columns, *found.added])
    notes = []
    if counts:
        notes.append(
            f"Put an apostrophe before {counted(counts.total(), 'cell')} that a spreadsheet would"
            f" run as a formula. To join on the original values, read {listed(names, 10)} as JSON,"
            " or write .jsonl or .parquet, or use --verbatim."
        )
    if risky := [repr(label) for label in found.labels if is_formula(label)]:
        notes.append(f"These classes get an apostrophe as predictions: {listed(risky, 10)}.")

    def with_originals(batch: Batch) -> Batch:
        for row in batch:
            row += [json.dumps(row[at], ensure_ascii=False, default=str) for at in places]
        return batch

    batches = map(with_originals, found.batches)
    return replace(found, added=found.added + names, batches=batches, verbatim=False, notes=notes)
