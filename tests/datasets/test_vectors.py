import gzip
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from dgsweep.datasets import vectors
from dgsweep.datasets.vectors import Vectors, matrix_of, read_vectors
from dgsweep.errors import InputError

WORDS = ["", "at", "good", "missing", "paris"]
GLOVE = "Good 9 9\nat name@domain.com 8 8\nat 1 2\nPARIS 5 6\nParis 7 7\ngood 3 4e0\nGOOD 9 9\n"
EXPECTED = [[0, 0], [1, 2], [3, 4], [0, 0], [5, 6]]


def write_zip(path, text):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("folder/vectors.txt", text)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("glove.txt", lambda path: path.write_text(GLOVE)),
        ("word2vec.txt", lambda path: path.write_text("7 2\n" + GLOVE)),
        ("fasttext.vec", lambda path: path.write_text("7 2\n" + GLOVE.replace("\n", " \n"))),
        ("windows.txt", lambda path: path.write_text("\n" + GLOVE, "utf-8-sig", newline="\r\n")),
        ("tabs.tsv", lambda path: path.write_text(GLOVE.replace(" ", "\t"))),
        ("vectors.ZIP", lambda path: write_zip(path, GLOVE)),
        ("vectors.vec.gz", lambda path: path.write_bytes(gzip.compress(GLOVE.encode()))),
    ],
)
def test_every_form_gives_the_same_vectors(tmp_path, name, write):
    write(tmp_path / name)
    assert read_vectors(tmp_path / name, WORDS).tolist() == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.txt", b"at 1 2\ngood 3\n", "line 2 has 1 numbers"),
        ("v.txt", b"at 1 2\ngood nan 1\n", "line 2 holds something other than finite"),
        ("v.bin", b"2 2\nat " + np.float32([0.1, 0.2]).tobytes(), "binary formats are not read"),
        ("v.vec", b"8 2\nat 1 2\n", "cut off after 1 of the 8 words"),
        ("v.txt", b"", "none of the data's words"),
        ("v.txt", b"other 1 2\n", "none of the data's words"),
        ("v.zip", b"not a zip", "not a zip file"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_vectors(tmp_path / name, WORDS)


def test_a_file_is_read_once_until_it_changes(tmp_path, monkeypatch):
    path, reads = tmp_path / "v.txt", []
    monkeypatch.setattr(vectors, "read_vectors", lambda *a: reads.append(1) or read_vectors(*a))
    path.write_text(GLOVE)
    for _ in range(2):
        assert matrix_of(Vectors(str(path)).table(pa.array(WORDS))).tolist() == EXPECTED
    assert len(reads) == 1
    path.write_text("at 0.5 0.5\n")
    assert matrix_of(Vectors(str(path)).table(pa.array(WORDS)))[1].tolist() == [0.5, 0.5]


def test_a_file_is_never_held_whole(tmp_path):
    path = tmp_path / "v.zip"
    write_zip(path, "".join(f"w{n}{' 0.12345' * 100}\n" for n in range(30_000)))
    tracemalloc.start()
    read_vectors(path, ["", "w29999"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 24e6 / 3


def test_a_random_vector_depends_on_its_word_alone():
    few, many = (matrix_of(Vectors("random").table(pa.array(w))) for w in (["", "good"], WORDS))
    assert few.shape == (2, 300)
    assert not few[0].any()
    assert (few[1] == many[2]).all()
    assert abs(np.corrcoef(many[1], many[2])[0, 1]) < 0.2
