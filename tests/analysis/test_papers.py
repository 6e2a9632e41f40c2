"""Fed the papers' own numbers as records, the tables give back the papers' summaries."""

import pytest

from dgsweep.analysis.papers.tables import published
from tests.analysis.made_up import AMAZON, MadeUp, cells

SUMMARIES = ("I", "II", "III", "VIII", "IX")
# Where the SDA paper's summaries disagree with its own numbers: (ours, printed).
KNOWN_ERRORS = {
    ("I", "HAT", "LSTM"): (55.7, 55),
    ("II", "EWC-CNN", "books"): (72.1, 72.35),
    ("II", "EWC-CNN", "electronics"): (76.95, 77.25),
    ("II", "EWC-TE", "electronics"): (72.6, 65.25),
    ("III", "Single D", "CNN"): (71.1, 71.08),
    ("VIII", "HAT", "TE"): (65.25, 72.6),
    ("VIII", "EWC", "TE"): (72.6, 65.25),
}


def test_the_sda_papers_summaries_follow_from_its_orderings(tmp_path):
    store = MadeUp(tmp_path, rows=2000)
    numbers = [n for (paper, _), table in published().items() if paper == "sda" for n in table]
    # Ties in difficulty go to the first source, so the singles come in the data's order.
    for number in sorted(numbers, key=lambda number: number.ordering):
        if number.ordering or number.method == "Comb":
            method = number.method.lower().replace("comb", "combined")
            where = {"ordering": number.ordering, "architecture": number.architecture.lower()}
            store.add(number.target, method, float(number.accuracy), **where)
    report, differing, compared = store.report(), {}, 0
    assert sum(table.key.startswith("sda-") for table in report.tables) == 13
    for table in (name for paper, name in published() if paper == "sda"):
        for (row, column), cell in cells(report, f"sda-{table}").items():
            if getattr(cell, "mean", None) is not None:
                compared += table in SUMMARIES
                if cell.mean != pytest.approx(cell.published):
                    differing[table, row, column] = (round(cell.mean, 2), cell.published)
    assert compared == 4 * 36 + 16
    assert differing == KNOWN_ERRORS
    first = cells(report, "sda-I")
    assert (first["EWC", "target access"], first["Comb", "target access"]) == (
        "labels (oracle)",
        "none",
    )
    assert str(cells(report, "sda-II")["PBLM", "kitchen"]) == "not run [68.95]"
    notes = " ".join(next(table for table in report.tables if table.key == "sda-I").notes)
    assert "word vectors other, not GloVe 840B" in notes


@pytest.mark.parametrize(
    ("data", "domains", "tables"),
    [("amazon", AMAZON, "13"), ("diverse", ("airline", "amazon", "imdb", "yelp"), "2")],
)
def test_the_causal_papers_averages_and_improvements_follow(tmp_path, data, domains, tables):
    store = MadeUp(tmp_path, domains, rows=10_000, data=data)
    for number in (n for table in tables for n in published()["causal", table]):
        method, _, without = number.method.lower().partition(" w/o ")
        if (
            number.target in domains
            and method != "improvement"
            and bool(without) == (number.table == "3")
        ):
            # The made-up validation rows are all right, so the test rows make up for them.
            share = (float(number.accuracy) * 10_010 - 1000) / 10_000
            fixed = {"without": without} if without else {}
            store.add(number.target, method, share, architecture="encoder", **fixed)
    report = store.report()
    for table in tables:
        found = [
            cell for cell in cells(report, f"causal-{table}").values() if not isinstance(cell, str)
        ]
        assert len(found) == len(published()["causal", table])
        assert [c.mean for c in found] == pytest.approx([c.published for c in found], abs=0.016)


def test_table_4_takes_only_cells_with_the_papers_sources(tmp_path):
    store = MadeUp(tmp_path, (*AMAZON, "tools_hardware"), data="amazon-full")
    for target in ("books", "tools_hardware"):
        store.add(target, "causal", 90, architecture="encoder")
    found = cells(store.report(), "causal-4")
    assert (found["Causal", "tools_hardware"].count, found["Causal", "books"].remark) == (
        1,
        "not run",
    )


def test_table_4_names_the_language_model_that_ran(tmp_path):
    store = MadeUp(tmp_path)
    store.add("books", "llm", 100, model="some/model")
    cell = cells(store.report(), "causal-4")["some/model, in place of ChatGPT (zero-shot)", "books"]
    assert (cell.mean, cell.published) == (100, 91.89)


def test_other_data_gets_no_published_values(tmp_path):
    store = MadeUp(tmp_path, data="demo")
    store.add("books", "combined", 80)
    assert "papers" not in {section.key for section in store.report().sections}
