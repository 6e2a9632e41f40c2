"""What was read for a sweep: rows, copies, rows left out, lengths and coverage."""

import itertools
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from dgsweep.analysis.scores import WHOLE, Scorer
from dgsweep.analysis.table import ScoreCell, Table, header_of
from dgsweep.datasets.corpus import LeftOut
from dgsweep.datasets.dataset import Dataset
from dgsweep.datasets.inputs import BYTES, VECTORS, WORD_TOKENS, Inputs
from dgsweep.datasets.splits import Split
from dgsweep.datasets.vectors import matrix_of
from dgsweep.sweeps.pairings import pairings
from dgsweep.sweeps.sweep import Sweep
from dgsweep.wording import counted, listed
from dgsweep_trainers.settings import PromptingMethod

_RANGES_SHOWN = 12
_PAIRS_SHOWN = 30
_RELATED = "unlabelled, and a copy or in the group of a row that is scored"


def data_tables(sweep: Sweep) -> list[Table]:
    inputs = sweep.inputs()
    readings: dict[tuple[tuple[str, ...], int], dict[str, None]] = {}
    with sweep.document.locating_errors():
        for pair in pairings(sweep):
            reader = pair.method if pair.method.kind.network else pair.architecture
            for candidate in pair.candidates():
                if isinstance(candidate.method, PromptingMethod):
                    # No table describes it, but a machine without a network needs it fetched.
                    inputs.language_model(candidate.method)
                names = inputs.reading(candidate.architecture, candidate.train).tables
                if BYTES not in names:
                    reading = (names, candidate.train.max_tokens)
                    readings.setdefault(reading, {})[reader.label] = None
    tokens = [_tokens(inputs, *reading, list(readers)) for reading, readers in readings.items()]
    tables = [_rows(sweep, inputs.dataset), _left_out(inputs.dataset), _overlap(inputs.dataset)]
    return [table for table in (*tables, *tokens) if table.rows]


def reading_notes(dataset: Dataset) -> list[str]:
    """Returns notes on how a user's files were read: the columns, and the rows left out."""
    corpus = dataset.corpus
    if not corpus.columns:
        return []
    parts = (f"{role} {name!r}" for role, name in corpus.columns.items())
    notes = [f"Columns: {', '.join(parts)}.", *corpus.remarks[:_RANGES_SHOWN]]
    sizes = zip(dataset.domains, corpus.class_counts().sum(axis=1), strict=True)
    if bare := [name for name, size in sizes if not size]:
        notes.append(f"Without labels, and never scored: {', '.join(bare)}.")
    counts = {reason: sum(map(len, by.values())) for reason, by in left_out_rows(dataset).items()}
    if counts:
        reasons = "; ".join(f"{counted(n, 'row')}, {reason}" for reason, n in counts.items())
        notes.append(f"Left out: {reasons}.")
    return notes


def left_out_rows(dataset: Dataset) -> LeftOut:
    corpus, dropped = dataset.corpus, ~dataset.kept
    if not dropped.any() or corpus.origin is None or corpus.line is None:
        return corpus.left_out
    origins, lines = corpus.origin[dropped], corpus.line[dropped]
    related = {corpus.origins[n]: sorted(lines[origins == n].tolist()) for n in np.unique(origins)}
    return corpus.left_out | {_RELATED: related}


def _left_out(dataset: Dataset) -> Table:
    rows: list[list[ScoreCell | str]] = [
        [reason, Path(origin).name, _ranges(lines), f"{len(lines):,}"]
        for reason, by_origin in left_out_rows(dataset).items()
        for origin, lines in by_origin.items()
    ]
    notes = ["`dgsweep data SWEEP --left-out` lists every one."]
    header = ["reason", "file", "lines", "rows"]
    return Table(title="Rows left out", header=header, rows=rows, notes=notes, text_columns=3)


def _ranges(lines: list[int]) -> str:
    runs = itertools.groupby(enumerate(lines), lambda pair: pair[1] - pair[0])
    spans = [[line for _, line in run] for _, run in itertools.islice(runs, _RANGES_SHOWN + 1)]
    shown = [f"{span[0]}–{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]
    return listed(shown, _RANGES_SHOWN)


def _rows(sweep: Sweep, dataset: Dataset) -> Table:
    scorer = Scorer(dataset.rows, dataset.domains, len(dataset.labels))
    domain, label, split, text_id = map(dataset.column, ("domain", "label", "split", "text_id"))
    rows: list[list[ScoreCell | str]] = []
    for number, name in enumerate(dataset.domains):
        own = domain == number
        labelled = own & (split != Split.UNLABELLED)
        texts = len(np.unique(text_id[labelled]))
        counts = [
            *np.bincount(label[labelled], minlength=len(dataset.labels)),
            *np.bincount(split[own], minlength=len(Split)),
            labelled.sum() - texts,
            len(np.unique(text_id[labelled] ^ label[labelled])) - texts,
        ]
        shared = "–"
        if name in sweep.targets:
            shared = f"{labelled.sum() - len(scorer.rows(name, sweep.targets[name], WHOLE)):,}"
        rows.append([name, *(f"{count:,}" for count in counts), shared])
    notes = [
        f"Fingerprint {dataset.fingerprint}.",
        *reading_notes(dataset),
        "repeats: further copies of a text, kept on one side of the split.",
        "conflicts: copies with another label.",
        "in a source: rows that a source also has, or whose group it trains or validates on;"
        " they are not scored when this domain is the target.",
    ]
    if not dataset.corpus.columns and (copies := int((~dataset.kept).sum())):
        notes.append(f"Left out: {copies:,} unlabelled copies of labelled texts.")
    splits = [part.name.lower() for part in Split]
    header = header_of(["domain"], dataset.labels, [*splits, "repeats", "conflicts", "in a source"])
    title = f"{sweep.suite.name}: {sweep.suite.describe()}"
    return Table(title=title, header=header, rows=rows, notes=notes)


def _overlap(dataset: Dataset) -> Table:
    from scipy import sparse

    texts = np.unique(dataset.column("text_id"), return_inverse=True)[1]
    places = (dataset.column("domain"), texts)
    has = sparse.csr_array((np.ones(len(texts), bool), places)).astype(int)
    shared = sparse.triu(has @ has.T, k=1).tocoo()
    pairs = sorted(zip(shared.data, shared.row, shared.col, strict=True), reverse=True)
    rows: list[list[ScoreCell | str]] = [
        [dataset.domains[first], dataset.domains[second], f"{count:,}"]
        for count, first, second in pairs[:_PAIRS_SHOWN]
    ]
    notes = [f"The {_PAIRS_SHOWN} largest of {len(pairs):,}."] if len(pairs) > _PAIRS_SHOWN else []
    header = ["domain", "and", "texts in both"]
    return Table(
        title="Overlap between domains", header=header, rows=rows, notes=notes, text_columns=2
    )


def _tokens(inputs: Inputs, names: tuple[str, ...], limit: int, readers: list[str]) -> Table:
    dataset, domain = inputs.dataset, inputs.dataset.column("domain")
    lengths = np.minimum(pc.list_value_length(inputs.table(names[0])["tokens"]).to_numpy(), limit)
    header = ["domain", "mean tokens read", "median", f"reach {limit} tokens"]
    notes, coverage = [], []
    if VECTORS in names:
        size = matrix_of(inputs.table(VECTORS)).shape[1]
        notes = [f"Vectors: {inputs.vectors.source}, of size {size}."]
        coverage = inputs.coverage(VECTORS)
        header.append("tokens with a vector")
    elif names[0] != WORD_TOKENS:
        notes, coverage = [f"The {names[0]}."], inputs.coverage(names[0])
        header.append("letters known")
    labelled = dataset.column("split") != Split.UNLABELLED
    rows: list[list[ScoreCell | str]] = []
    for number, name in enumerate(dataset.domains):
        own = domain == number
        read = lengths[own & labelled if (own & labelled).any() else own]
        if len(read):
            figures = [
                f"{read.mean():.1f}",
                f"{np.median(read):.0f}",
                f"{np.mean(read == limit):.0%}",
            ]
            rows.append(
                [name, *figures, *(f"{share:.1%}" for share in coverage[number : number + 1])]
            )
    return Table(title=f"Tokens for {', '.join(readers)}", header=header, rows=rows, notes=notes)
