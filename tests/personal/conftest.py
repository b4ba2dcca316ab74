import pytest

import fedsocial
from tests.support import frames

SETTINGS = {"clients": 2, "rounds": 6, "seed": 0}


@pytest.fixture(scope="session")
def tables():
    return frames()


@pytest.fixture(scope="session", params=["rating", "ranking"])
def trained(request, tables):
    ratings, friends = tables
    return fedsocial.simulate(
        ratings, friends=friends, task=request.param, privacy="secure", share_with_friends=True, **SETTINGS
    )


@pytest.fixture
def copy(trained, tmp_path):
    trained.save(tmp_path / "run")
    return fedsocial.Run(tmp_path / "run")
