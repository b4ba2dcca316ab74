"""A site that asks to share with friends is told when its `client` column stands in the way."""

import logging

import pandas as pd
import pytest

from fedsocial.runtimes.deployment import open_site
from fedsocial_common.kits import Kit, provision


@pytest.mark.parametrize(
    ("homes", "warning"),
    [(["south", ""], None), (["", ""], "nobody to share with"), (["south", "East"], "'East', which isn't on")],
)
def test_a_friends_site_must_be_on_the_roster(homes, warning, tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(logging.getLogger("fedsocial"), "warning", lambda text, *parts: said.append(text % parts))
    provision(["127.0.0.1"], ["north", "south", "east"], tmp_path)
    ratings = pd.DataFrame({"user": ["ann"], "item": ["heat"], "rating": [4]})
    friends = pd.DataFrame({"user": "ann", "friend": ["bob", "cy"], "client": homes})
    open_site(Kit.open(tmp_path / "north"), ratings, None, {"friends": friends, "share_with_friends": True})
    assert [warning in each for each in said] == [True] if warning else not said
