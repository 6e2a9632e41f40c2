"""What was read for a sweep: rows, copies, lengths and vector coverage."""

import numpy as np
import pyarrow.compute as pc

from dgsweep.analysis.scores import WHOLE, Scorer
from dgsweep.analysis.table import Entry, Table
from dgsweep.datasets.inputs import BYTES, VECTORS, VOCABULARY, Inputs
from dgsweep.datasets.splits import Split
from dgsweep.datasets.vectors import matrix_of
from dgsweep.sweeps.limits import pairings
from dgsweep.sweeps.sweep import Sweep


def data_tables(sweep: Sweep) -> list[Table]:
    inputs = sweep.inputs()
    readings: dict[tuple[tuple[str, ...], int], dict[str, None]] = {}
    with sweep.document.locating_errors():
        for pair in pairings(sweep):
            for candidate in pair.candidates():
                names = inputs.reading(candidate.architecture, candidate.train).tables
                if BYTES in names:
                    continue
                readers = readings.setdefault((names, candidate.train.max_tokens), {})
                readers[(pair.method if pair.method.kind.network else pair.architecture).label] = (
                    None
                )
    tokens = [_tokens(inputs, *reading, list(readers)) for reading, readers in readings.items()]
    return [_rows(sweep, inputs), *tokens]


def _rows(sweep: Sweep, inputs: Inputs) -> Table:
    dataset = inputs.dataset
    scorer = Scorer(dataset.rows, dataset.domains, len(dataset.labels))
    domain, label, split, text_id = map(dataset.column, ("domain", "label", "split", "text_id"))
    rows: list[list[Entry | str]] = []
    for number, name in enumerate(dataset.domains):
        own = domain == number
        labelled = own & (split != Split.UNLABELLED)
        counts = [
            *np.bincount(label[labelled], minlength=len(dataset.labels)),
            *np.bincount(split[own], minlength=len(Split)),
            labelled.sum() - len(np.unique(text_id[labelled])),
        ]
        shared = "–"
        if name in sweep.targets:
            shared = f"{labelled.sum() - len(scorer.rows(name, sweep.targets[name], WHOLE)):,}"
        rows.append([name, *(f"{count:,}" for count in counts), shared])
    splits = [part.name.lower() for part in Split]
    notes = [
        f"Fingerprint {dataset.fingerprint}.",
        "repeats: further copies of a text, kept on one side of the split.",
        "in a source: rows that a source also has, left out when this domain is the target.",
    ]
    if dataset.unlabelled_copies:
        notes.append(
            f"Left out: {dataset.unlabelled_copies:,} unlabelled copies of labelled texts."
        )
    header = ["domain", *dataset.labels, *splits, "repeats", "in a source"]
    return Table(
        title=f"{sweep.suite.name}: {sweep.suite.description}",
        header=header,
        rows=rows,
        notes=notes,
    )


def _tokens(inputs: Inputs, names: tuple[str, ...], limit: int, readers: list[str]) -> Table:
    dataset, tokens = inputs.dataset, inputs.table(names[0])["tokens"]
    header = ["domain", "mean tokens read", f"reach {limit} tokens"]
    notes = [] if VOCABULARY in names else [f"The {names[0]}."]
    if VECTORS in names:
        matrix = matrix_of(inputs.table(VECTORS))
        has_vector = np.count_nonzero(matrix, axis=1) > 0
        header.append("tokens with a vector")
        notes.append(f"Vectors: {inputs.vectors.source}, of size {matrix.shape[1]}.")
    rows: list[list[Entry | str]] = []
    for number, name in enumerate(dataset.domains):
        own = (dataset.column("domain") == number) & (dataset.column("split") != Split.UNLABELLED)
        read = pc.list_slice(tokens.filter(own), 0, limit)
        lengths = pc.list_value_length(read).to_numpy()
        rows.append([name, f"{lengths.mean():.1f}", f"{np.mean(lengths == limit):.0%}"])
        if VECTORS in names:
            rows[-1].append(f"{has_vector[pc.list_flatten(read).to_numpy()].mean():.1%}")
    return Table(title=f"Tokens for {', '.join(readers)}", header=header, rows=rows, notes=notes)
