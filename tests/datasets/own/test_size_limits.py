"""A small file that unpacks to a huge one is refused, without filling the memory."""

import tracemalloc
from types import SimpleNamespace

import pyarrow as pa
import pytest

from tests.helpers import dgsweep


def packed(path, start, megabytes, filling=b"a"):
    with pa.output_stream(path, "zstd") as file:
        file.write(start)
        for _ in range(megabytes):
            file.write(filling * 2**20)
    return path


@pytest.mark.parametrize(("name", "start"), [("a.csv", b"text,label\n"), ("a.jsonl", b"{}\n")])
def test_a_huge_line(name, start, tmp_path):
    path = packed(tmp_path / f"{name}.zst", start, megabytes=300)
    tracemalloc.start()
    try:
        assert "line 2 has over" in dgsweep("data", path, status=2).stderr
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()


def test_more_than_the_limit_in_empty_lines(tmp_path, monkeypatch):
    monkeypatch.setattr("dgsweep.datasets.opening.MAX_BYTES", 10**7)
    path = packed(tmp_path / "a.csv.zst", b"text,label\n", megabytes=20, filling=b"\n")
    assert "unpacks to over 0.01 GB" in dgsweep("data", path, status=2).stderr


@pytest.mark.parametrize("name", ["a.json", "a.parquet", "a.xlsx"])
def test_a_file_that_is_read_whole_and_cannot_fit(name, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=10**7))
    path = packed(tmp_path / f"{name}.zst", b'[{"text": "', megabytes=20)
    assert "too large to read" in dgsweep("data", path, status=2).stderr
