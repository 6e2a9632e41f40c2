"""What a cache gives is what reading the files afresh would give."""

import io
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgsweep.datasets.blitzer import read_release
from dgsweep.datasets.cache import cached_table
from dgsweep.datasets.models import Model
from dgsweep.datasets.own import suite
from dgsweep.datasets.vectors import Vectors, matrix_of
from dgsweep.errors import InputError
from dgsweep.hashing import file_sha256
from tests.helpers import DAMAGES, damaged, plan, predictions, run
from tests.own_data import dataset_of, save


@pytest.fixture
def tables(tmp_path, monkeypatch):
    monkeypatch.setenv("DGSWEEP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tables"


def rewrite(path, content):
    """Keeps the file's size, times and inode."""
    status = path.stat()
    assert len(content) == status.st_size and content != path.read_bytes()
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@settings(max_examples=60)
@given(st.lists(st.integers(10, 12) | DAMAGES, max_size=8))
def test_no_sequence_of_edits_and_damage_changes_what_is_read(steps):
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DGSWEEP_CACHE", name)
        path, value = Path(name, "vectors.txt"), 99
        path.write_text(f"good {value} 1\n")
        for step in steps:
            if not isinstance(step, int):
                for file in Path(name, "tables").glob("*"):
                    file.write_bytes(damaged(file.read_bytes(), *step))
            elif step != value:
                rewrite(path, f"good {(value := step)} 1\n".encode())
            found = Vectors(str(path)).table(pa.array(["", "good"]))
            assert matrix_of(found).tolist() == [[0, 0], [value, 1]]
            assert found["word"].to_pylist() == ["", "good"]


def test_a_sound_table_is_made_once_and_outlasts_damage_to_its_file(tables):
    table, made = pa.table({"n": np.arange(5000)}), []
    found = [cached_table("name", lambda: made.append(1) or table) for _ in range(2)]
    [file] = tables.iterdir()
    with file.open("r+b") as opened:
        opened.write(bytes(20_000))
    assert (made, found) == ([1], [table, table])


def test_one_table_cannot_pass_for_another(tables):
    first, second = (pa.table({"n": [n]}) for n in range(2))
    cached_table("first", lambda: first)
    [file] = tables.iterdir()
    cached_table("second", lambda: second)
    [other] = set(tables.iterdir()) - {file}
    shutil.copy(file, other)
    assert cached_table("second", lambda: second) == second


def test_data_edited_with_its_size_and_time_kept_is_read_again(tmp_path):
    path = save(tmp_path / "a.csv")
    assert dataset_of(path).labels == ("bad", "fine", "good")
    rewrite(path, path.read_bytes().replace(b",good\n", b",nice\n"))
    assert dataset_of(path).labels == ("bad", "fine", "nice")


def test_data_that_changes_while_it_is_read_is_not_kept(tmp_path, monkeypatch):
    path, read = save(tmp_path / "a.csv"), suite.read_corpus
    first = path.read_bytes()
    with monkeypatch.context() as patch:
        edited = first.replace(b",good\n", b",nice\n")
        patch.setattr(suite, "read_corpus", lambda *a: rewrite(path, edited) or read(*a))
        with pytest.raises(InputError, match="changed while it was being read"):
            dataset_of(path)
    rewrite(path, first)
    assert dataset_of(path).labels == ("bad", "fine", "good")


def test_a_run_on_damaged_caches_gives_the_same_results(tmp_path, tables):
    options = {"data": str(save(tmp_path / "a.csv")), "targets": "toys", "orderings": {"sample": 1}}
    run(tmp_path, out="calm", **options)
    for file in tables.iterdir():
        rewrite(file, damaged(file.read_bytes(), "zeros", 0.5, 400))
    run(tmp_path, **options)
    assert predictions(tmp_path / "out") == predictions(tmp_path / "calm")


def test_a_models_weights_edited_with_their_size_and_time_kept_train_again(tmp_path, tiny_model):
    weights = shutil.copytree(tiny_model(), tmp_path / "model") / "model.safetensors"
    options = {"architectures": {"name": "encoder", "model": "model"}, "methods": "erm"}
    run(tmp_path, **options, train={"epochs": 1, "max_tokens": 8})
    rewrite(weights, weights.read_bytes()[:-64] + bytes(64))
    assert plan(tmp_path, **options, train={"epochs": 1, "max_tokens": 8})["stages_done"] == 0


def test_a_damaged_download_of_a_hub_model_is_refused(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository, commit = tmp_path / "models--some--model", "a" * 40
    weights = shutil.copytree(tiny_model(), repository / "snapshots" / commit) / "model.safetensors"
    weights.symlink_to(weights.rename(repository / file_sha256(weights)))
    assert Model("some/model", commit, False).identity == f"some/model@{commit}"
    rewrite(weights, weights.read_bytes()[:-64] + bytes(64))
    with pytest.raises(InputError, match=f"Delete {repository}"):
        _ = Model("some/model", commit, False).identity


def test_a_damaged_archive_is_refused_though_its_files_can_be_read(tmp_path):
    review = b"<review>\n<review_text>\nsuperb\n</review_text>\n</review>\n"
    path = tmp_path / "reviews.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=0) as archive:
        for name in ("a/positive", "a/negative", "b/positive", "b/negative"):
            member = tarfile.TarInfo(f"{name}.review")
            member.size = len(review)
            archive.addfile(member, io.BytesIO(review))
        member = tarfile.TarInfo("padding")
        member.size = 100_000
        archive.addfile(member, io.BytesIO(bytes(member.size)))
    assert len(read_release(path)) == 4
    rewrite(path, path.read_bytes().replace(b"superb", b"rotten", 1))
    with pytest.raises(InputError, match="nor a whole tar archive"):
        read_release(path)
