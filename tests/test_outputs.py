"""A command replaces or deletes only what dgsweep wrote and nobody has changed since."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgsweep.datasets.own.locating import data_files
from dgsweep.errors import InputError
from dgsweep.outputs import RECEIPTS, remove_output, write_output, writing_output
from tests.helpers import dgsweep, run, sweep_file
from tests.own_data import HEADER, dataset_of, rows, save

NAMES = st.sampled_from(["a.csv", "b [1]*.csv", "sub/a.csv"])
ACTIONS = st.sampled_from(["write", "write", "remove", "edit", "delete", "copy", "link"])
# All of one size, so that only their content tells them apart.
CONTENTS = st.sampled_from([b"one", b"two", b"six"])


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and RECEIPTS not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def save_as_user(path, content):
    """Keeps the file's times, as `cp -p` does."""
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(content)
    os.utime(path, (0, 0))


@settings(max_examples=150)
@given(st.lists(st.tuples(ACTIONS, NAMES, NAMES, CONTENTS), max_size=14))
def test_no_sequence_of_commands_and_edits_loses_a_users_content(steps):
    with tempfile.TemporaryDirectory() as name:
        folder, elsewhere = Path(name, "out"), Path(name, "mine")
        folder.mkdir()
        elsewhere.write_bytes(b"one")
        expected, last_written = {}, {}
        for action, name, other, content in steps:
            path = folder / name
            is_ours = name in expected and not path.is_symlink()
            is_ours = is_ours and expected[name] == last_written.get(name)
            if action == "write" and (is_ours or name not in expected):
                write_output(path, content)
                os.utime(path, (0, 0))
                expected[name] = last_written[name] = content
            elif action == "write":
                with pytest.raises(InputError, match="would overwrite"):
                    write_output(path, content)
            elif action == "remove":
                remove_output(path)
                if is_ours:
                    del expected[name], last_written[name]
            elif action in ("edit", "copy"):
                expected[name] = expected.get(other, content) if action == "copy" else content
                save_as_user(path, expected[name])
            elif name in expected:
                path.unlink()
                del expected[name]
                if action == "link":
                    path.symlink_to(elsewhere)
                    expected[name] = b"one"
            assert files_in(folder) == expected
            assert elsewhere.read_bytes() == b"one"


def test_a_file_saved_during_the_work_is_kept(tmp_path):
    path = tmp_path / "a.csv"
    with pytest.raises(InputError, match="would overwrite"), writing_output(path) as file:
        file.write(b"ours")
        path.write_bytes(b"theirs")
    assert files_in(tmp_path) == {"a.csv": b"theirs"}


def test_what_a_killed_command_left_is_removed_by_the_next(tmp_path):
    code = (
        "import os, pathlib, sys; from dgsweep.files import writing_whole\n"
        "with writing_whole(pathlib.Path(sys.argv[1])): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.csv"], check=True)
    assert len(files_in(tmp_path)) == 1
    with writing_output(tmp_path / "b.csv"):
        write_output(tmp_path / "c.csv", b"while another is being written")
    assert sorted(files_in(tmp_path)) == ["b.csv", "c.csv"]


def test_a_full_disk_is_reported_with_the_path(store, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    said = dgsweep("report", store, "--to", tmp_path, "--format", "csv", status=1).stderr
    assert "No space left" in said
    assert str(tmp_path / "report.csv") in said
    assert files_in(tmp_path) == {}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    run(folder, methods=["tfidf"], targets=["kitchen", "dvd"], orderings="all")
    return folder / "out"


@pytest.mark.parametrize(
    "name", ["report.csv", "report.md", "report.tex", "report.html", "winners/dvd-own-tfidf.yaml"]
)
def test_a_report_is_refused_whole_where_it_would_replace_a_users_file(name, store, tmp_path):
    save_as_user(tmp_path / name, b"mine")
    form = {"csv": "csv", "tex": "latex", "html": "html"}.get(name.partition(".")[2], "markdown")
    said = dgsweep("report", store, "--to", tmp_path, "--format", form, status=2).stderr
    assert str(tmp_path / name) in said
    assert files_in(tmp_path) == {name: b"mine"}


def test_a_report_removes_its_own_old_winners_and_keeps_edited_copies(store, tmp_path):
    dgsweep("report", store, "--to", tmp_path / "to", "--format", "markdown")
    winners = tmp_path / "to" / "winners"
    (winners / "mine.yaml").write_text((winners / "dvd-own-tfidf.yaml").read_text() + "seeds: 9\n")
    run(tmp_path, methods=["tfidf"])
    dgsweep("report", tmp_path / "out", "--to", tmp_path / "to", "--format", "markdown")
    assert sorted(files_in(winners)) == ["kitchen-own-tfidf.yaml", "mine.yaml"]


@pytest.mark.parametrize("place", [".", "books", "reports"])
def test_what_dgsweep_writes_among_the_data_is_not_data(place, store, tmp_path):
    data = tmp_path / "data"
    for domain in ("books", "features", "records"):
        table = [HEADER, *rows([domain])]
        save(data / domain / "all.csv", [row[2:] for row in table])
    before = dataset_of(data)
    for form in ("csv", "html"):
        dgsweep("report", store, "--to", data / place, "--format", form)
    run(tmp_path, out=data / place, methods=["tfidf"])
    after = dataset_of(data)
    assert (after.domains, after.fingerprint) == (before.domains, before.fingerprint)


@pytest.mark.parametrize("name", ["plan.parquet", "parts.json"])
def test_a_store_is_not_started_over_a_users_file(name, tmp_path):
    save_as_user(tmp_path / "out" / name, b"mine")
    arguments = ("run", sweep_file(tmp_path), "--out", tmp_path / "out", "--in-process")
    assert name in dgsweep(*arguments, status=2).stderr
    assert files_in(tmp_path / "out") == {name: b"mine"}


def test_a_replaced_output_keeps_its_permissions(tmp_path):
    write_output(tmp_path / "private.csv", b"1")
    (tmp_path / "private.csv").chmod(0o600)
    write_output(tmp_path / "private.csv", b"2")
    assert (tmp_path / "private.csv").stat().st_mode & 0o777 == 0o600


def test_an_output_that_is_passed_over_is_named_and_one_alone_is_read(tmp_path):
    text = save(tmp_path / "mine.csv", [HEADER, *rows()]).read_bytes()
    write_output(tmp_path / "labelled.csv", text)
    assert data_files(str(tmp_path)) == ([tmp_path / "mine.csv"], [tmp_path / "labelled.csv"])
    assert data_files(str(tmp_path / "lab*.csv"))[0] == [tmp_path / "labelled.csv"]
