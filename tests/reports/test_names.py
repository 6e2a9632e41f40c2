"""Users' names stay text, and stay apart from a table's own words."""

import base64
import re
from xml.etree import ElementTree

import pytest

from dgsweep.analysis.stored_sweep import StoredSweep
from dgsweep.reports.documents import FILE_NAMES
from tests.helpers import dgsweep
from tests.own_data import HEADER, own_sweep, rows, save

CODES = "\x1b]0;owned\x07\x1b[2j\x9b\u202e"
SPELT = r"\x1b]0;owned\x07"


def assert_is_text(output):
    assert not set(output) & set("\x1b\x07\x9b\u202e")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    table = rows([f"toys{CODES}", "mean", "method"], each=30)
    for row in table:
        row[3] = {"bad": f"bad{CODES}", "fine": "test"}.get(row[3], row[3])
    save(folder / "reviews.csv", [HEADER, *table])
    methods = [{"name": "init", "label": f"mine{CODES}"}, "tfidf"]
    sweep = own_sweep(folder, targets="all", methods=methods, train={"epochs": 1}, orderings="all")
    return folder, dgsweep("run", sweep, "--out", folder / "out", "--in-process").output


def test_escape_codes_reach_no_terminal(swept):
    folder, printed = swept
    commands = [("data", folder / "sweep.yaml"), ("report", folder / "out")]
    commands += [("results", folder / "out")]
    for output in (printed, *(dgsweep(*command).output for command in commands)):
        assert_is_text(output)
        assert SPELT in output
    assert_is_text(dgsweep("plan", folder / "sweep.yaml", "--set=targets=x", status=2).output)


@pytest.mark.parametrize("form", FILE_NAMES)
def test_escape_codes_reach_no_report(form, swept):
    text = dgsweep("report", swept[0] / "out", "--format", form).stdout
    assert_is_text(text)
    assert "owned" in text
    images = re.findall(r"base64,([\w+/=]+)", text)
    assert bool(images) == (form == "html")
    for image in map(base64.b64decode, images):
        assert_is_text("".join(ElementTree.fromstring(image).itertext()))


def test_no_table_has_two_columns_of_one_name(swept):
    tables = StoredSweep.open(swept[0] / "out").report().tables
    assert [table.header for table in tables if len(set(table.header)) < len(table.header)] == []
    assert tables[0].header[2:4] == ["'mean'", "'method'"]
    assert "'test'" in dgsweep("data", swept[0] / "sweep.yaml").stdout
