from datetime import timedelta

import pytest

from fedsocial_common.kits import Kit, party, provision, renew, trust


@pytest.fixture
def kits(tmp_path):
    """Opens the kit of `server`, `a`, `b` or `c` as it is on disk now."""
    provision(["127.0.0.1"], ["a", "b", "c"], tmp_path / "kits")
    return lambda name: Kit.open(tmp_path / "kits" / name)


@pytest.fixture
def expire(kits, monkeypatch):
    def expire(name):
        with monkeypatch.context() as patch:
            patch.setattr(party, "LIFETIME", timedelta(hours=-1))
            renewed = renew(kits(name).folder)
        for other in renewed.roster.parties:
            trust(kits(other).folder, [renewed.roster_file])

    return expire
