"""Files as people save them."""

import bz2
import gzip
import io
import json
import lzma
import unicodedata
import zipfile
from xml.sax.saxutils import escape

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgsweep.datasets.own.delimited import delimited_rows
from dgsweep.errors import InputError
from dgsweep.sweeps.sweep import load_sweep
from tests.helpers import dgsweep
from tests.own_data import AWKWARD, HEADER, dataset_of, delimited, rows, save

TABLE = [HEADER, *rows()]
CLEAN = delimited(TABLE)
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in rows()]
SHOUTED = [[f" {name.upper()} " for name in HEADER]] + [
    [n, domain.title() + " " * (int(n) % 2), text, f" {label.upper()}" if int(n) % 2 else label]
    for n, domain, text, label in rows()
]
VARIANTS = {
    "semicolons.csv": delimited(TABLE, ";").encode(),
    "tabs.tsv": delimited(TABLE, "\t").encode(),
    "bars.txt": delimited(TABLE, "|").encode(),
    "mark.csv": CLEAN.encode("utf-8-sig"),
    "unicode-text.txt": delimited(TABLE, "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows.CSV": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old-mac.csv": CLEAN.replace("\n", "\r").encode(),
    "decomposed.csv": unicodedata.normalize("NFD", CLEAN).encode(),
    "case.csv": delimited(SHOUTED).encode(),
    "empty-rows.csv": delimited([[], *TABLE[:9], [""] * 4, [], *TABLE[9:], [" "]]).encode(),
    "title.csv": ("Reviews, all shops\nExported:,2024-01-31,,\n\n" + CLEAN).encode(),
    "sep.csv": ("sep=;\n" + delimited(TABLE, ";")).encode(),
    "spare-columns.csv": delimited([[*row, "", ""] for row in TABLE]).encode(),
    "row-numbers.csv": delimited([["", *HEADER[1:]], *rows()]).encode(),
    "joined.csv": delimited([*TABLE[:50], HEADER, *TABLE[50:]]).encode(),
    "joined-with-marks.csv": (
        delimited(TABLE[:50]) + "\ufeff" + delimited([HEADER, *TABLE[50:]])
    ).encode("utf-8-sig"),
    "padded.csv": "".join(
        ", ".join('"' + c.replace('"', '""') + '"' for c in row) + "\n" for row in TABLE
    ).encode(),
    "a.csv.gz": gzip.compress(CLEAN.encode()),
    "a.csv.bz2": bz2.compress(CLEAN.encode()),
    "a.csv.xz": lzma.compress(CLEAN.encode()),
    "a.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "a.jsonl": "\n\n".join(map(json.dumps, OBJECTS)).encode(),
    "a.json": json.dumps(OBJECTS, indent=1).encode("utf-8-sig"),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return dataset_of(save(tmp_path_factory.mktemp("clean") / "reviews.csv"))


def test_every_row_and_awkward_text_arrives(clean):
    assert (clean.domains, clean.labels) == (("books", "tools", "toys"), ("bad", "fine", "good"))
    assert sorted(clean.texts.to_pylist()) == sorted(row[2] for row in rows())
    assert set(AWKWARD) <= set(clean.texts.to_pylist())
    assert clean.corpus.columns == {"text": "review", "label": "sentiment", "domain": "product"}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_saved_another_way_is_the_same_data(name, clean, tmp_path):
    (tmp_path / name).write_bytes(VARIANTS[name])
    assert dataset_of(tmp_path / name).fingerprint == clean.fingerprint


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, table in sheets.items():
        sheet = book.create_sheet(name)
        for row in table:
            sheet.append(row)
    book.save(path)
    return path


def test_other_formats_and_layouts_are_the_same_data(clean, tmp_path):
    by_domain = {
        name: [HEADER[2:], *(row[2:] for row in rows() if row[1] == name)] for name in clean.domains
    }
    for name, table in by_domain.items():
        save(tmp_path / "shops [1]" / f"{name}.csv", table)
        save(tmp_path / "bare" / f"{name.title()}.txt", table[1:], delimiter="\t")
        save(tmp_path / "shards" / name / "train-0-of-2.csv", table[:30])
        save(tmp_path / "shards" / name / "train-1-of-2.csv", table[:1] + table[30:])
        save(tmp_path / "splits" / f"{name}_train.csv", table[:1] + table[30:])
        save(tmp_path / "splits" / f"{name}_test.csv", table[:30])
    save(tmp_path / "splits" / "runs" / "a" / "dgsweep-store.json")
    (tmp_path / "bare" / "readme.txt").write_text("Not data.")
    pq.write_table(pa.Table.from_pylist(OBJECTS), tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("inner.csv", CLEAN)
    found = [
        dataset_of(tmp_path / "a.parquet"),
        dataset_of(tmp_path / "a.zip"),
        dataset_of(workbook(tmp_path / "a.xlsx", data=[["A title"], [], *TABLE])),
        dataset_of(workbook(tmp_path / "b.xlsx", **by_domain), sheet="all"),
        dataset_of(tmp_path / "shops [1]"),
        dataset_of(tmp_path / "shards"),
        dataset_of(tmp_path / "splits"),
        dataset_of(tmp_path / "bare" / "*.txt", header=False, text=0, label=1),
        dataset_of(tmp_path / "bare"),
    ]
    assert [each.fingerprint for each in found] == [clean.fingerprint] * len(found)
    assert "Not read: readme.txt." in found[-1].corpus.remarks


def test_a_cell_merged_downwards_holds_for_all_its_rows(tmp_path):
    table = sorted(rows(), key=lambda row: (row[1], row[3]))
    book = openpyxl.Workbook()
    # A margin, a merged title, and a last row that is two rows tall.
    for row in [[], ["A title"], HEADER, *table]:
        book.active.append([None, *row])
    merges = ["A1:A2", "B2:E2", "B183:B184", "D183:D184"]
    merges += [f"C{top}:C{top + 59 + (top == 124)}" for top in range(4, 184, 60)]
    merges += [f"E{top}:E{top + 19}" for top in range(4, 184, 20)]
    for cells in merges:
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    merged, plain = map(
        dataset_of, (tmp_path / "a.xlsx", save(tmp_path / "a.csv", [HEADER, *table]))
    )
    assert merged.fingerprint == plain.fingerprint
    assert list(merged.corpus.left_out) == ["above the header"]


def test_a_cell_merged_downwards_in_an_open_document(tmp_path):
    table = sorted(rows(), key=lambda row: row[1])
    table = [[row[1], row[2].replace("\n", " ").replace("\t", " "), row[3]] for row in table]

    def cell(text, extra=""):
        return f'<table:table-cell office:value-type="string"{extra}><text:p>{escape(text)}</text:p></table:table-cell>'  # noqa: E501

    margin = '<table:table-cell table:number-columns-repeated="2"/>'
    lines = [f'<table:table-row table:number-rows-repeated="2">{margin}</table:table-row>']
    for number, (domain, *others) in enumerate([HEADER[1:], *table]):
        first = cell(domain, ' table:number-rows-spanned="60"' if number else "")
        if number and number % 60 != 1:
            first = "<table:covered-table-cell/>"
        lines.append(
            f"<table:table-row>{margin}{first}{''.join(map(cell, others))}</table:table-row>"
        )
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text", "manifest")
    )
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", f"<manifest:manifest {spaces}/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="one">{"".join(lines)}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    plain = save(tmp_path / "a.csv", [HEADER[1:], *table])
    assert dataset_of(tmp_path / "a.ods").fingerprint == dataset_of(plain).fingerprint


def test_a_merged_text_or_header_makes_no_further_row(clean, tmp_path):
    book = openpyxl.Workbook()
    for number, row in enumerate(TABLE):
        book.active.append([*row[1:], f"note{number}"])
        book.active.append([None, None, None, f"more{number}"])
        for column in "ABC":
            book.active.merge_cells(f"{column}{2 * number + 1}:{column}{2 * number + 2}")
    book.save(tmp_path / "a.xlsx")
    assert dataset_of(tmp_path / "a.xlsx").fingerprint == clean.fingerprint


def test_a_hub_data_set_is_read_from_its_cache_with_its_label_names(clean, tmp_path, monkeypatch):
    home, commit = tmp_path / "datasets--someone--reviews", "a" * 40
    (home / "refs").mkdir(parents=True)
    (home / "refs" / "main").write_text(commit)
    (folder := home / "snapshots" / commit / "data").mkdir(parents=True)
    names = ["good", "bad", "fine"]
    metadata = {"info": {"features": {"sentiment": {"_type": "ClassLabel", "names": names}}}}
    numbered = [row | {"sentiment": names.index(row["sentiment"])} for row in OBJECTS]
    table = pa.Table.from_pylist(numbered, metadata={"huggingface": json.dumps(metadata)})
    pq.write_table(table, folder / "train-00000-of-00001.parquet")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    for path in ("hf://datasets/someone/reviews", "hf://someone/reviews@main/data/*.parquet"):
        assert dataset_of(path).fingerprint == clean.fingerprint
    with pytest.raises(InputError, match="cannot get the data set someone/other"):
        dataset_of("hf://datasets/someone/other")


def test_stray_quotes_and_unicode_separators_join_and_split_no_rows(tmp_path):
    odd = ['"opens and never closes', "next\x85line\u2028here", 'ends with one"', '"Both" ways']
    for name in ("a", "b"):
        texts = [f"{name} plain text number {n}" for n in range(30)]
        texts[3:7], texts[-2] = [f"{text}{name * (n % 2)}" for n, text in enumerate(odd)], '"late'
        lines = (f"{text}\t{n % 2}\n" for n, text in enumerate(texts))
        (tmp_path / f"{name}.txt").write_text("".join(lines))
    found = dataset_of(tmp_path, header=False, text=0, label=1)
    assert found.texts.to_pylist()[30:] == texts
    assert found.column("label").tolist() == [0, 1] * 30


@pytest.mark.parametrize(
    ("text", "count", "doubts"),
    [
        ('a\t0\n"b\t1\nno label\t\nnew\t7\nc 12"\t1\n', 5, []),
        ('id,text\n1,"great\n2,awful\n3,okay 12"\n4,plain\n', 5, []),
        ('id,text\n1,"good\nvery, very"\n2,plain\n', 3, []),
        ('text\n"one\ntwo\nthree 12"\nfour\n', 3, [2]),
        ('x,y\na,"b\nc,d"\ne,f\n', 3, [2]),
    ],
)
def test_lines_between_two_quotes_are_rows_or_one_text_or_reported(text, count, doubts):
    found, delimiter = [], "\t" if "\t" in text else ","
    assert len(list(delimited_rows(io.StringIO(text), delimiter, found))) == count
    assert found == doubts


def test_a_domain_that_looks_like_a_number_keeps_its_spelling(tmp_path):
    save(tmp_path / "a.csv", [HEADER, *rows(["3.1", "3.10", "01"])])
    (tmp_path / "s.yaml").write_text("data: {path: a.csv, exclude: [3.10]}")
    assert load_sweep(tmp_path / "s.yaml", ["targets=[01]"]).targets == {"01": ("3.1",)}


@given(
    st.lists(st.lists(st.text('a ,"\n\r\t\u2028', max_size=6), min_size=2, max_size=2), min_size=1)
)
def test_whatever_a_csv_writer_writes_is_read_back(table):
    table = [[str(number), *row] for number, row in enumerate(table)]
    lines = io.StringIO(delimited(table, ending="\r\n"), newline="")
    assert [cells for _, cells in delimited_rows(lines, ",", [])] == table


def test_labels_are_mapped_and_every_row_left_out_is_listed(tmp_path):
    table = [["Shop", "Title", "Body", "Stars"]]
    table += [[f"s{n % 2}", f"title {n}", f"some text {n}", f"{1 + n % 5}.0"] for n in range(100)]
    table += [["s0", "", "", "1"], ["", "a", "lost", "1"], ["new", "", "no label yet", ""]]
    path = save(tmp_path / "a.csv", table)
    (tmp_path / "s.yaml").write_text(
        "data: {path: a.csv, text: [title, body], labels: {1: no, 2: no, 4: yes, 5: yes}}"
    )
    found = dataset_of(path, text=["title", "body"], labels={1: "no", 2: "no", 4: "yes", 5: "yes"})
    assert (found.domains, found.labels) == (("new", "s0", "s1"), ("no", "yes"))
    assert found.texts.to_pylist()[:2] == ["no label yet", "title 0\nsome text 0"]
    listed = dgsweep("data", tmp_path / "s.yaml", "--left-out").stdout.splitlines()[1:]
    assert len(listed) + len(found.rows) == len(table) - 1
    assert listed[0] == f"{path},4,`labels` has no class for '3'"
    assert listed[-2:] == [f"{path},102,no text", f"{path},103,no domain"]


def changed(column, value):
    return [HEADER, *([*r[:column], value(r), *r[column + 1 :]] for r in rows())]


@pytest.mark.parametrize(
    ("table", "data", "message"),
    [
        ([], {}, "is empty"),
        ([HEADER], {}, "a header and no rows"),
        (TABLE, {"text": "body"}, "no column 'body'. The columns are 'id', 'product', 'review'"),
        (TABLE, {"label": "id"}, "looks like ids"),
        (TABLE, {"label": "product", "domain": "product"}, "given two parts"),
        (TABLE, {"labels": {"5": "good"}}, "maps none of the labels, which are bad, fine, good"),
        (TABLE, {"encoding": "ascii"}, "not all in the encoding"),
        (TABLE, {"encoding": "klingon"}, "unknown encoding"),
        (changed(1, lambda r: "one"), {}, "labelled rows of one domain, 'one'"),
        (changed(3, lambda r: "good"), {}, "only the class 'good'"),
        (changed(3, lambda r: "NA" if r[0] == "5" else r[3]), {}, r"'NA' \(.*:7\) may be a class"),
        (changed(3, lambda r: "godo" if r[0] == "5" else r[3]), {}, "'godo' occurs once"),
        ([*TABLE, ["9", "tiny", "one text", "good"]], {}, "'tiny' has 1 labelled rows.*exclude"),
        ([*TABLE, ["9", "toys", "a", "comma", "good"]], {}, "line 183: 5 cells under 4 columns"),
        ([*TABLE, ["9", "toys", "broken"], ["text", "good"]], {}, "halves of one row"),
        ([*TABLE, ["9", "toys", "x" * 1_000_001, "good"]], {}, "the limit is 1,000,000"),
        ([[*r, "rating" if r is HEADER else r[3]] for r in TABLE], {}, "'sentiment', 'rating'"),
        ([[*r, "comment" if r is HEADER else r[2]] for r in TABLE], {}, "'review', 'comment'"),
        (
            [["id", "product", "review", "liked", "Travel class"], *([*r, r[3]] for r in rows())],
            {},
            "'liked', 'Travel class'",
        ),
        (
            [[*r, "shop category" if r is HEADER else r[1]] for r in TABLE],
            {},
            "'product', 'shop category'",
        ),
        ([list("abcd"), *rows()], {}, "the label could be in any of the columns 'b', 'd'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(table, data, message, tmp_path):
    with pytest.raises(InputError, match=message):
        dataset_of(save(tmp_path / "a.csv", table), **data)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet", "a.xlsx", "a.jsonl", "a.zip", "a.csv"])
def test_a_damaged_file_gets_a_message(name, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(CLEAN.encode())[:500])
    assert name in dgsweep("data", tmp_path / name, status=2).output


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("dgsweep.datasets.own.cells.MAX_ROWS", 100)
    with pytest.raises(InputError, match="over the limit of 100 rows"):
        dataset_of(save(tmp_path / "a.csv"))


def test_an_edited_file_is_read_again(clean, tmp_path):
    path = save(tmp_path / "a.csv")
    assert dataset_of(path).fingerprint == clean.fingerprint
    save(path, TABLE[:-1])
    assert len(dataset_of(path).rows) == len(clean.rows) - 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_sweep_file_may_be_saved_on_windows(encoding, clean, tmp_path):
    save(tmp_path / "données.csv")
    text = (
        "# Les avis – très récents\r\n\r\nData:\r\n  Path: données.csv\r\n  LABEL: ' Sentiment'\r\n"
    )
    (tmp_path / "s.yaml").write_bytes((text + "methods: tfidf").encode(encoding))
    assert clean.fingerprint in dgsweep("data", tmp_path / "s.yaml").stdout
