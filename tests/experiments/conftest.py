import logging
import signal

import pytest

from fedsocial import cli
from fedsocial.simulation.partition import write_client_data
from tests.support import small_ratings


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """The words that name a small data set, and keep its runs short."""
    folder = tmp_path_factory.mktemp("data")
    write_client_data(small_ratings(users=60), folder)
    return [folder / "ratings.csv", "--friends", folder / "friends.csv", "--rounds", "2", "--clients", "4"]


@pytest.fixture
def fedsocial(capsys, monkeypatch):
    """The command in this process, workers and all. Gives its status, its table and its messages."""
    for name in ("audit", "sweep"):
        monkeypatch.setattr(f"fedsocial.commands.{name}.map_on_cores", lambda work, jobs, workers: map(work, jobs))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    log = logging.getLogger("fedsocial")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))

    def run(*words):
        return cli.main([str(word) for word in words]), *capsys.readouterr()

    return run
