import pytest

import fedsocial
from tests.serving.sites import FEATURES, FRIENDS, RATINGS, in_process


@pytest.fixture(scope="session")
def runs():
    """Two clients, so that users have homes, and friends elsewhere."""
    settings = {"clients": 2, "rounds": 2, "seed": 0, "privacy": "secure", "share_with_friends": True}
    return {
        task: fedsocial.simulate(RATINGS, friends=FRIENDS, item_features=FEATURES, task=task, **settings)
        for task in ("ranking", "rating")
    }


@pytest.fixture(params=["ranking", "rating"])
def each(request, runs, tmp_path):
    runs[request.param].save(tmp_path / "run")
    return fedsocial.Run(tmp_path / "run")


@pytest.fixture
def ranking(runs, tmp_path):
    runs["ranking"].save(tmp_path / "run")
    return fedsocial.Run(tmp_path / "run")


@pytest.fixture(scope="session")
def api(runs, tmp_path_factory):
    """For tests that change nothing."""
    runs["rating"].save(folder := tmp_path_factory.mktemp("api") / "run")
    with in_process(folder) as client:
        yield client
