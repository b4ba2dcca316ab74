import logging
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fedsocial_common.data import tables
from fedsocial_common.data.ids import as_names
from tests.support import SHARED_DATA, needs_shared_data


def rows(*columns):
    return list(zip(*(column.texts() for column in columns), strict=True))


def test_the_last_repeat_counts_as_in_pandas(file, caplog):
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(draw.integers([300, 300, 6], size=(50_000, 3)).astype(str), columns=["user", "item", "rating"])
    expected = frame.drop_duplicates(["user", "item"], keep="last").sort_values(["user", "item"])
    for source in (file(frame.to_csv(index=False)), frame):
        with caplog.at_level(logging.INFO, "fedsocial"):
            found = tables.read_interactions(source, rated=True)
        assert rows(found.users, found.items) == list(zip(expected.user, expected["item"], strict=True))
        assert found.ratings.tolist() == expected.rating.astype(float).tolist()
    assert caplog.text.count(f"{len(frame) - len(expected):,} more rows repeat") == 2


@pytest.mark.parametrize(
    ("column", "rated", "expected"),
    [("rating", None, [4]), ("rating", False, None), ("weight", True, [4]), ("plays", None, None)],
)
def test_when_ratings_are_read(column, rated, expected, file):
    found = tables.read_interactions(file(f"user,item,{column}\n1,2,4"), rated=rated).ratings
    assert (None if found is None else found.tolist()) == expected


@pytest.mark.parametrize("order", [1, -1])
def test_links_leave_out_selves_and_distrust_in_any_order(order, file, caplog):
    lines = ["a,b,,1", "a,b,far,1", "a,a,,1", "b,c,,-1", "b,d,,0", "b,d,,1", "c,stranger,,0.5"][::order]
    links = tables.read_links(file("\n".join(["user,friend,client,trust", *lines])), users=as_names(["a"]))
    assert rows(links.users, links.friends, links.clients) == [("a", "b", "far"), ("c", "stranger", "")]
    assert links.users.names.tolist() == ["a", "c"]
    assert rows(links.withdrawn.users, links.withdrawn.friends) == [("b", "c"), ("b", "d")]
    assert "2 links of weight 0 or less" in caplog.text


def test_a_client_whose_users_name_nobody(tmp_path):
    tables.write_data(tmp_path / "friends.csv", dict.fromkeys(["user", "friend", "client"], as_names([])))
    assert len(tables.read_links(tmp_path / "friends.csv", users=as_names(["a"])).users) == 0


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("The Jungle Book\nLove, Actually\nHeat\nHeat", ["Heat", "Love, Actually", "The Jungle Book"]),
        ("movie\nbook\nsong", ["book", "movie", "song"]),
        ("movie\n2\n1", ["1", "2"]),
        ("de\nen\nid\nit", ["de", "en", "id", "it"]),
        ("Item ID\nSmith, J\nJones, K", ["Jones, K", "Smith, J"]),
        ('title,movieId,genres\n"Up, Up",7,a|b', ["7"]),
        ("1::Toy Story (1995)::Comedy\n2::Heat (1995)::Crime", ["1", "2"]),
        ("1|Film 1|1999\n2|Film 2|1999", ["1", "2"]),
        ("# Ours\n#fun\n%5\n# 2 more\n7", ["#fun", "%5", "7"]),
        ("item,name\n1,\n2,", ["1", "2"]),
        ("PAR1\nPAR2", ["PAR1", "PAR2"]),
    ],
)
def test_catalogues(content, names, file):
    assert tables.read_names(file(content)).tolist() == names


@pytest.mark.parametrize("content", ["1 2 1 1200000000\n2 1 -1 1200000001", "id_1,id_2\n1,2"])
def test_links_as_snap_and_konect_publish_them(content, file):
    links = tables.read_links(file(content))
    assert rows(links.users, links.friends) == [("1", "2")]


@pytest.mark.parametrize(
    ("third", "strengths"), [(["funny", "80s", "1984"], None), (["true", "false", "true"], [1, 0, 1])]
)
def test_a_third_column_of_tags_is_ignored_and_one_of_truth_values_is_not(third, strengths, file):
    found = tables.read_interactions(file("".join(f"1::{k}::{cell}\n" for k, cell in enumerate(third))), rated=False)
    assert strengths == (None if found.strengths is None else found.strengths.tolist())


@pytest.mark.parametrize("null", ["NULL", "\\N"])
def test_a_databases_null_among_ids_is_pointed_out(null, file, said):
    assert null in tables.read_interactions(file(f"user,item\n1,2\n{null},3"), rated=False).users.names
    assert f"--missing={shlex.quote(null)}" in said()


def test_questions_keep_their_order_and_repeats(file):
    path = file("rating,item,user\n?,2,b\n,1,a\n3,2,b")
    assert rows(*tables.read_questions(path, with_items=True)) == [("b", "2"), ("a", "1"), ("b", "2")]
    assert tables.read_questions(file("b,cat\na,dog"), with_items=False)[0].texts().tolist() == ["b", "a"]


def test_a_user_may_have_several_labels(file):
    labels = tables.read_labels(file("b,y\na,z\na,x\nb,y"))
    assert rows(labels.users, labels.labels) == [("a", "x"), ("a", "z"), ("b", "y")]


def test_features_are_sorted_both_ways(file):
    features = tables.read_features(file(",tall,age\nb,True,30\na,False,2e1"))
    assert (features.users.tolist(), features.columns.tolist()) == (["a", "b"], ["age", "tall"])
    assert (features.values.tolist(), features.values.dtype) == ([[20, 0], [30, 1]], np.float32)


def test_reading_a_file_imports_no_data_frame_library(file):
    script = (
        "import sys, fedsocial_common.data.tables as t; "
        "t.read_interactions(sys.argv[1], rated=True); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, file("1,2,3")], text=True).split()
    assert not {"pandas", "polars", "pyarrow"}.intersection(modules)


@needs_shared_data
def test_published_files():
    assert len(tables.read_interactions(SHARED_DATA / "filmtrust/ratings.txt", rated=True).users) == 35_497 - 3
    assert len(tables.read_links(SHARED_DATA / "filmtrust/trust.txt").users) == 1_853
    assert len(tables.read_interactions(SHARED_DATA / "lastfm/user_artists.dat", rated=False).users) == 92_834
    assert len(tables.read_links(SHARED_DATA / "lastfm/user_friends.dat").users) == 2 * 12_717
    names = tables.read_item_names(SHARED_DATA / "lastfm/artists.dat")
    assert (len(names), names["1686"], names["2906"]) == (17_632, '"Weird Al" Yankovic', "Royce da 5'9\"")
