"""From several rows for a user and an item to one."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedsocial_common.data import tables
from fedsocial_common.data.ids import Ids, as_names
from fedsocial_common.data.records import Interactions, Links, last_of_each
from fedsocial_common.errors import InputError
from fedsocial_common.settings.data import RowOptions

WEIGHTS = {"view": 1, "buy": 5, "return": -7}


def events(seed=0, rows=500):
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame(
        draw.integers([20, 20, 5, 4, 3], size=(rows, 5)), columns=["user", "item", "rating", "time", "count"]
    )
    return frame.astype({"user": str, "item": str}).assign(event=draw.choice(list(WEIGHTS), rows))


def as_frame(rows):
    columns = {"rating": rows.ratings, "time": rows.times, "strength": rows.strengths}
    index = pd.MultiIndex.from_arrays([rows.users.texts(), rows.items.texts()], names=["user", "item"])
    return pd.DataFrame({name: column for name, column in columns.items() if column is not None}, index)


@pytest.mark.parametrize("rated", [True, False, None])
def test_merged_as_in_pandas(rated):
    frame = events()
    pairs = frame.assign(strength=frame["count"] * frame.event.map(WEIGHTS)).sort_values("time", kind="stable")
    expected = pairs.groupby(["user", "item"]).agg({"rating": "last", "time": "max", "strength": "sum"}).astype(float)
    found = tables.read_interactions(frame, rated=rated, options=RowOptions(weights=WEIGHTS))
    unread = {True: ["strength"], False: ["rating"], None: []}[rated]
    pd.testing.assert_frame_equal(as_frame(found), expected.drop(columns=unread))


@pytest.mark.parametrize(
    ("content", "strengths"),
    [
        ("user,item\n1,1\n1,2", None),
        ("user,item\n1,1\n1,2\n1,1", [2, 1]),
        ("user,item,event\n1,1,view\n1,2,buy", None),
        ("user,item,Quantity\n1,1,2\n1,2,0\n1,1,-3", [-1, 0]),
        ("user,item,rating\n1,1,5\n1,2,0.5\n1,1,4", None),
        ("user,item,rating\n1,1,7\n1,2,0\n1,3,-2\n1,4,\n1,5,0\n1,5,3", [1, 0, -2, 1, 1]),
        ("user,item,label\n1,1,1\n1,2,0", [1, 0]),
        ("1,1,funny,250\n1,2,sad,3000\n2,2,sad,17", None),
        ("user,item,rating,plays\n1,1,0,9", [9]),
    ],
)
def test_strengths_under_ranking(content, strengths, file):
    found = tables.read_interactions(file(content), rated=False)
    assert (found.ratings, None if found.strengths is None else found.strengths.tolist()) == (None, strengths)


def test_a_client_that_knows_no_task_has_what_either_needs():
    for frame in (events().drop(columns=["count"]), events()):
        both, rating, ranking = (tables.read_interactions(frame, rated=rated) for rated in (None, True, False))
        assert (both.ratings.tolist(), both.strengths.tolist()) == (rating.ratings.tolist(), ranking.strengths.tolist())
    valued = pd.DataFrame({"user": [1], "item": [1], "value": [4]})
    assert tables.read_interactions(valued, rated=None).ratings is None
    assert tables.read_interactions(valued, rated=None, scale=(1, 5)).ratings.tolist() == [4]


def test_weights_in_any_form():
    for given in ("View=1, buy=5", ["view=1", "buy=5.0"], {"view": 1, "buy": 5}, pd.Series({"view": 1, "buy": 5})):
        assert RowOptions.pick({"weights": given}).weight_of_kind == {"view": 1, "buy": 5}
    for given in ("view", "view=many", "=1", "view=nan", "view=1e99", "view=1,VIEW=2"):
        with pytest.raises(InputError, match="--weights"):
            RowOptions.pick({"weights": given})


def test_a_whole_new_export_gives_what_its_new_rows_give():
    whole = tables.read_interactions(events(), rated=None)
    is_new = np.arange(len(whole.users)) % 3 == 0
    earlier = whole.take(np.arange(len(is_new)) % 2 == 0)
    earlier = replace(earlier, times=earlier.times + 9 * is_new[::2], strengths=earlier.strengths + is_new[::2])
    is_new[1::2] = True
    for more in (whole, whole.take(is_new)):
        pd.testing.assert_frame_equal(as_frame(Interactions.joined([earlier, more])), as_frame(whole))


def test_tables_that_lack_a_column_are_joined_to_those_that_have_it():
    full = Interactions(Ids.of("ab"), Ids.of("xx"), None, np.array([50.0, 90]), np.array([3.0, 4]))
    bare = Interactions(Ids.of("ac"), Ids.of("yy"), None)
    assert as_frame(Interactions.joined([full, bare])).to_numpy().tolist() == [[50, 3], [50, 1], [90, 4], [0, 1]]
    assert as_frame(Interactions.joined([bare, full])).time.tolist() == [50, 0, 90, 0]


def test_a_link_whose_trust_is_now_zero_is_dropped(file):
    def pairs(links):
        return links and list(map("".join, zip(links.users.texts(), links.friends.texts(), strict=True)))

    earlier, later = tables.read_links(file("a,b\na,c")), tables.read_links(file("a,b,0\nb,a,1\nb,far,-1"))
    joined = Links.joined([earlier, later])
    assert (pairs(joined), pairs(joined.withdrawn)) == (["ac", "ba"], ["ab", "bfar"])
    assert pairs(Links.joined([joined, earlier])) == ["ab", "ac", "ba"]
    assert Links.joined([earlier, Links.none()]).withdrawn is None


def test_rows_are_grouped_alike_however_many_ids_there_are():
    draw = np.random.default_rng(0)
    first, second = (Ids(as_names("abcde"), draw.integers(5, size=200)) for _ in range(2))
    many = np.broadcast_to(as_names("a"), 2**30)
    assert (
        last_of_each(Ids(many, first.codes), Ids(many, second.codes)).tolist() == last_of_each(first, second).tolist()
    )
