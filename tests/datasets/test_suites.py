import json
import pickle
import tarfile

import pytest

from dgsweep.datasets import readers
from dgsweep.datasets.suites import AmazonFull, ReviewFolders
from dgsweep.errors import InputError
from tests.helpers import dgsweep, plan, run

FOLDERS = ["books", "dvd", "electronics", "kitchen_&_housewares", "musical_instruments"]


def entries(domain, stars, count=8):
    return "".join(
        f"<review>\n<rating>\n{stars}.0\n</rating>\n<title>\nR&D &quot;{stars}&quot;\n</title>\n"
        f"<reviewer>\nA name\n</reviewer>\n<review_text>\n{domain} {stars} {n}\x1a\n\n<b>é\n"
        "</review_text>\n</review>\n"
        for n in range(count)
    )


@pytest.fixture
def release(tmp_path):
    root = tmp_path / "sorted_data"
    for name in [*FOLDERS, "tools_&_hardware"]:
        (root / name).mkdir(parents=True)
        everything = "".join(entries(name, stars) for stars in (5, 3, 1))
        (root / name / "all.review").write_text(everything)
        (root / name / "processed.review").write_text("good:1 #label#:5.0\n")
    for name in FOLDERS:
        (root / name / "positive.review").write_text(entries(name, 4), newline="\r\n")
        (root / name / "negative.review").write_text(entries(name, 2))
    (root / "books/unlabeled.review").write_text(entries("more", 5, 3))
    return root


@pytest.fixture
def archive(release):
    with tarfile.open(release.with_name("unprocessed.tar.gz"), "w:gz") as packed:
        packed.add(release, "sorted_data")
    return release.with_name("unprocessed.tar.gz")


def test_a_folder_and_its_archive_give_the_same_reviews(release, archive):
    reviews = list(ReviewFolders(path=str(release)).read())
    assert reviews == list(AmazonFull(path=str(archive)).read())
    assert reviews[0] == ("books", "positive", "books 4 0\x1a\n\n<b>é", 'R&D "4"')
    assert [r.label for r in reviews if r.domain == "books"].count(None) == 3
    tools = [r.label for r in reviews if r.domain == "tools_hardware"]
    assert tools == ["positive"] * 8 + ["negative"] * 8


def test_linked_folders_are_read_and_a_missing_class_is_not_overlooked(release, tmp_path):
    expected = list(ReviewFolders(path=str(release)).read())
    (release / "dvd").rename(tmp_path / "elsewhere")
    (release / "dvd").symlink_to(tmp_path / "elsewhere")
    assert list(ReviewFolders(path=str(release)).read()) == expected
    (release / "dvd/negative.review").unlink()
    assert len(list(ReviewFolders(path=str(release)).read())) == len(expected)
    (release / "dvd/all.review").unlink()
    with pytest.raises(InputError, match="dvd has only positive reviews"):
        ReviewFolders(path=str(release)).read()


def test_amazon_full_trains_once_for_all_its_other_categories(tmp_path, archive, monkeypatch):
    monkeypatch.setenv("DGSWEEP_CACHE", str(tmp_path / "cache"))
    options = {"targets": "all", "orderings": "all", "methods": ["erm"]}
    assert plan(tmp_path, data="amazon-full", **options)["trials"] == 21
    monkeypatch.setenv("DGSWEEP_DATA_MIRROR", str(tmp_path))
    rows = run(tmp_path, data="amazon-full", **options)
    assert [row["target"] for row in rows] == ["musical_instruments", "tools_hardware"]
    by_path = plan(tmp_path, data={"name": "amazon-full", "path": archive.name}, **options)
    assert (by_path["stages"], by_path["stages_done"]) == (1, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("great:2 is_a:1 #label#:positive\n", "bag-of-words release"),
        (entries("x", 5)[:-20], "cut off in review 8"),
        ("just some text\n", "no <review> entries"),
    ],
)
def test_unusable_files_name_the_cause(release, content, message):
    (release / "dvd/positive.review").write_text(content)
    with pytest.raises(InputError, match=message):
        ReviewFolders(path=str(release)).read()


@pytest.mark.parametrize(
    ("preset", "trials", "stages"), [("causal-unseen", 60, 6), ("causal", 192, 180)]
)
def test_the_presets_share_what_they_can(tmp_path, preset, trials, stages):
    found = json.loads(dgsweep("plan", preset, "--json", "--out", tmp_path).stdout)
    assert (found["trials"], found["stages"]) == (trials, stages)


@pytest.mark.parametrize(
    ("form", "content"),
    [
        ("label-tab-text", b'0\t"bad"\n1\tgood\n'),
        ("pickle-lists", pickle.dumps((['"bad"', "good"], [0, 1]), protocol=3)),
        ("imdb-tsv", b'Sentiment\tText\nNegative\t"""bad"""\nPositive\tgood\n'),
        (
            "yelp-csv",
            b'text,label1,label2\n"""bad""",Business Category: Restaurants,Review Stars: 2.0\n'
            b"so so,Business Category: Restaurants,Review Stars: 3.0\n"
            b"shop,Business Category: Shopping,Review Stars: 5.0\n"
            b"good,Business Category: Restaurants,Review Stars: 4.0\n",
        ),
    ],
)
def test_the_readers(tmp_path, form, content):
    (tmp_path / "file").write_bytes(content)
    found = list(readers.READERS[form](tmp_path / "file"))
    assert found == [("negative", '"bad"', ""), ("positive", "good", "")]
