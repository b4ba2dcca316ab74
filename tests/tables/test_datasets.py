import hashlib
import logging
import shutil
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from fedsocial.datasets import DATASETS, fetch
from fedsocial_common.data import tables
from fedsocial_common.errors import FedsocialError, InputError
from tests.support import SHARED_DATA, needs_shared_data


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder that stands in for the publishers' sites, with a small archive for lastfm."""
    folder = tmp_path / "site"
    folder.mkdir()
    with zipfile.ZipFile(folder / "lastfm.zip", "w") as archive:
        for member in ("user_artists.dat", "user_friends.dat", "artists.dat"):
            archive.writestr(member, member)
    digest = hashlib.sha256((folder / "lastfm.zip").read_bytes()).hexdigest()
    monkeypatch.setitem(DATASETS, "lastfm", replace(DATASETS["lastfm"], sha256=digest))
    monkeypatch.setenv("FEDSOCIAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        for name, dataset in DATASETS.items():
            monkeypatch.setitem(
                DATASETS, name, replace(dataset, url=f"http://127.0.0.1:{server.server_port}/{name}.zip")
            )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder
        server.shutdown()


def test_fetched_once_with_credit_and_terms(site, caplog):
    with caplog.at_level(logging.INFO, "fedsocial"):
        files = fetch("lastfm")
    assert DATASETS["lastfm"].credit in caplog.text
    assert "Non-commercial" in caplog.text
    (site / "lastfm.zip").unlink()
    files.data.write_text("changed")
    assert fetch("lastfm") == files
    assert [path.read_text() for path in (files.data, files.item_names)] == ["user_artists.dat", "artists.dat"]


@pytest.mark.parametrize("cached", ["nothing", "other bytes", "the archive"])
def test_a_download_is_announced_whenever_there_is_one(site, tmp_path, caplog, cached):
    place = tmp_path / "cache/lastfm/lastfm.zip"
    place.parent.mkdir(parents=True)
    if cached != "nothing":
        place.write_bytes((site / "lastfm.zip").read_bytes() if cached == "the archive" else b"other bytes")
    with caplog.at_level(logging.INFO, "fedsocial"):
        fetch("lastfm")
    assert ("Downloading" in caplog.text) == (cached != "the archive")


@pytest.mark.parametrize(("served", "cause"), [(None, "404"), (b"other bytes", "checksum differs")])
def test_a_failure_says_where_to_put_the_file(site, tmp_path, served, cause):
    right = (site / "lastfm.zip").rename(tmp_path / "right.zip")
    if served:
        (site / "lastfm.zip").write_bytes(served)
    place = tmp_path / "cache/lastfm/lastfm.zip"
    with pytest.raises(FedsocialError, match=f"{DATASETS['lastfm'].url}.*{cause}.*{place}"):
        fetch("lastfm")
    right.rename(place)
    assert fetch("lastfm").friends.read_text() == "user_friends.dat"


def test_an_unknown_name_lists_the_known():
    with pytest.raises(InputError, match="filmtrust, lastfm"):
        fetch("filmtrst")


@needs_shared_data
def test_the_publishers_archive(site):
    shutil.copy(SHARED_DATA / "filmtrust/filmtrust.zip", site)
    files = fetch("filmtrust")
    assert (files.task, files.item_names) == ("rating", None)
    assert len(tables.read_interactions(files.data, rated=True).users.names) == 1_508
