import hashlib
import http.server
import json
import lzma
import threading
from functools import partial

import pytest

from dgsweep.datasets import suites
from dgsweep.datasets.downloads import Download
from dgsweep.errors import InputError
from tests.helpers import dgsweep

CONTENT = b"some reviews"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DGSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def provider(tmp_path):
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def download(provider):
    return Download(
        "set/file", f"{provider}/file", len(CONTENT), hashlib.sha256(CONTENT).hexdigest()
    )


def test_a_file_is_downloaded_once_and_again_if_damaged(tmp_path, provider):
    (tmp_path / "file").write_bytes(CONTENT)
    file = download(provider)
    assert file.needs_network
    file.fetch().write_bytes(b"damaged")
    assert file.fetch().read_bytes() == CONTENT
    (tmp_path / "file").unlink()
    assert file.fetch().read_bytes() == CONTENT


def test_a_wrong_hash_is_refused_and_not_kept(tmp_path, provider):
    (tmp_path / "file").write_bytes(b"something else")
    with pytest.raises(InputError, match="SHA-256"):
        download(provider).fetch()
    assert download(provider).needs_network


def test_an_unavailable_file_says_how_to_supply_it(provider):
    with pytest.raises(InputError, match=r"(?s)set/file is needed.*404.*DGSWEEP_DATA_MIRROR"):
        download(provider).fetch()


def test_the_mirror_replaces_the_download_and_is_checked(tmp_path, provider, monkeypatch):
    monkeypatch.setenv("DGSWEEP_DATA_MIRROR", str(tmp_path / "mirror"))
    mirrored = tmp_path / "mirror/set/file.xz"
    mirrored.parent.mkdir(parents=True)
    mirrored.write_bytes(lzma.compress(b"something else"))
    with pytest.raises(InputError, match="SHA-256"):
        download(provider).fetch()
    mirrored.write_bytes(lzma.compress(CONTENT))
    assert download(provider).fetch().read_bytes() == CONTENT


def test_plan_lists_downloads_and_makes_none(tmp_path):
    found = json.loads(dgsweep("plan", "sda", "--json", "--out", tmp_path / "out").stdout)
    assert len(found["downloads"]) == 13
    assert not list(tmp_path.iterdir())
    assert found["trials"] >= 2720
    assert found["stages"] <= 0.52 * found["stages_unshared"]


def test_amazon_is_read_with_its_titles(tmp_path, provider, monkeypatch):
    xml = b"<reviews><review>\tA &amp; B\r\n\tFirst.\r\n\r\nSecond.\r\n</review></reviews>"
    (tmp_path / "file").write_bytes(xml)
    entry = suites._pinned_files()[0] | {"url": f"{provider}/file"}
    entry["sha256"] = hashlib.sha256(xml).hexdigest()
    monkeypatch.setattr(suites, "_pinned_files", lambda: [entry])
    assert list(suites.Amazon().read()) == [("books", "positive", "First.\n\nSecond.", "A & B")]
