import re
import shutil

import pytest

from fedsocial import compose_setup
from fedsocial.compose_setup import set_up
from fedsocial.runtimes import demo
from fedsocial.simulation.partition import write_split
from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.kits import Kit
from fedsocial_common.settings.data import Simulation
from tests.support import small_ratings

PARTIES = ("server", "client-1", "client-2", "client-3")


@pytest.fixture
def sites(tmp_path, monkeypatch):
    monkeypatch.setattr(
        demo, "write_demo_data", lambda to, count: write_split(small_ratings(), Simulation(clients=count), 0, to)
    )
    for name in PARTIES:
        (tmp_path / name).mkdir()
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("finished", range(8))
def test_a_set_up_that_was_cut_short_is_finished_by_the_next(sites, monkeypatch, finished):
    install, calls = compose_setup._install, iter(range(100))

    def failing(source, target):
        if next(calls) == finished:
            raise FedsocialError("no space left")
        install(source, target)

    monkeypatch.setattr(compose_setup, "_install", failing)
    with pytest.raises(FedsocialError):
        set_up(sites)
    set_up(sites)
    assert len({Kit.open(sites / name / "kit").roster.fingerprint for name in PARTIES}) == 1


def test_the_override_names_a_volume_for_each_added_client_and_setup_fills_them_all(sites):
    for name in re.findall(r"- (\S+):/sites/\1$", compose_setup.override_for(12), re.MULTILINE):
        (sites / name).mkdir()
    set_up(sites)
    assert len(list(sites.glob("*/data/ratings.csv"))) == len(Kit.open(sites / "server/kit").roster.clients) == 12
    with pytest.raises(InputError, match="from 4"):
        compose_setup.override_for(3)


@pytest.mark.parametrize("change", ["a new client", "the server's volume", "a client's volume"])
def test_kits_in_use_are_never_replaced(sites, change):
    set_up(sites)
    (sites / "client-1" / "run").mkdir()
    emptied = sites / {"a new client": "client-4", "the server's volume": "server"}.get(change, "client-2")
    shutil.rmtree(emptied, ignore_errors=True)
    emptied.mkdir()
    before = contents(sites)
    with pytest.raises(InputError, match="down --volumes"):
        set_up(sites)
    assert contents(sites) == before
