"""Whatever wrote a file, it reads as the clean one does."""

import csv
import gzip
import io
import logging
import os
import random
import threading
from dataclasses import astuple, is_dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fedsocial_common.data import tables
from fedsocial_common.data.tables import text
from fedsocial_common.errors import InputError

USERS = ["NA", "007", "7", "1e5", "@ann", "bo@example.org", "Zoë", "山田", "12345678901234567890"]
ITEMS = [f"m{k % 4}" for k in range(len(USERS))]
NUMBERS = [k / 2 + 0.5 for k in range(len(USERS))]
KINDS = {
    "ratings": (lambda s: tables.read_interactions(s, rated=True), {"user": USERS, "item": ITEMS, "rating": NUMBERS}),
    "plays": (lambda s: tables.read_interactions(s, rated=None), {"user": USERS, "item": ITEMS}),
    "links": (tables.read_links, {"user": USERS, "friend": USERS[1:] + USERS[:1]}),
    "labels": (tables.read_labels, {"user": USERS, "label": ITEMS}),
    "features": (tables.read_features, {"user": USERS, "1": NUMBERS, "2": NUMBERS[::-1]}),
    "catalogue": (tables.read_names, {"item": USERS}),
    "item names": (tables.read_item_names, {"item": USERS, "name": ITEMS}),
    "pairs": (lambda s: tables.read_questions(s, with_items=True), {"user": USERS, "item": ITEMS}),
    "users": (lambda s: tables.read_questions(s, with_items=False), {"user": USERS}),
}


def joined(columns, separator=",", point="."):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    cells = [[cell if isinstance(cell, str) else str(cell).replace(".", point) for cell in row] for row in rows]
    return "".join(separator.join(row) + "\n" for row in cells)


def mixed_line_ends(columns):
    return "".join(line + ("\r\n", "\n", "\r")[k % 3] for k, line in enumerate(joined(columns).splitlines()))


FORMS = {
    "tabs": lambda c: joined(c, "\t"),
    "spaces": lambda c: joined(c, " "),
    "aligned": lambda c: joined(c, "   ").replace("\n", " \n "),
    "padded": lambda c: joined(c, " , "),
    "decimal commas": lambda c: joined(c, ";", ","),
    "movielens": lambda c: joined(c, "::").partition("\n")[2],
    "no header": lambda c: joined(c).partition("\n")[2],
    "no header, decimal commas": lambda c: joined(c, " ", ",").partition("\n")[2],
    "spreadsheet": lambda c: "\ufeff" + joined(c).replace("\n", ",\r\n") + ",,\r\n",
    "mixed line ends": mixed_line_ends,
    "blank rows": lambda c: "\n" + joined(c).replace("\n", "\n\n \n"),
    "title": lambda c: "Our export of March 2024\nsep=,\n" + joined(c),
    "database": lambda c: joined(c, " | ").replace("\n", "\n------+------\n", 1),
    "gzip": lambda c: gzip.compress(joined(c).encode()),
    "pandas index": lambda c: pd.DataFrame(c).to_csv(),
    "r": lambda c: pd.DataFrame(c).rename(index=str).to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "reversed columns": lambda c: joined(dict(reversed(c.items()))),
    "parquet": lambda c: pd.DataFrame(c, index=np.array(NUMBERS)).to_parquet(),
    "pandas": pd.DataFrame,
    "pandas, indexed": lambda c: pd.DataFrame(c).set_index(next(iter(c))),
    "polars": pl.DataFrame,
}


def plain(value):
    if is_dataclass(value):
        return plain(astuple(value))
    if isinstance(value, tuple):
        return [plain(part) for part in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("kind", KINDS)
def test_every_form_reads_as_the_clean_file(kind, file):
    read, columns = KINDS[kind]
    clean = plain(read(file(joined(columns))))
    assert all(repr(user) in repr(clean) for user in USERS)
    for form, write in FORMS.items():
        content = write(columns)
        assert plain(read(file(content) if isinstance(content, str | bytes) else content)) == clean, form


def triples(source, **options):
    found = tables.read_interactions(source, **{"rated": True, **options})
    return list(zip(found.users.texts(), found.items.texts(), found.ratings, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "userId,movieId,rating,timestamp\n1,2,3.5,964982703",
        "Stars,Notes,Product ID,id,User ID\n3.5,,2,9,1",
        "user_id:token\titem_id:token\trating:float\n1\t2\t3.5",
        "userID\tartistID\tweight\n1\t2\t3.5",
        "uid,iid,r_ui\n1,2,3.5",
        "user_id,username,title,item_id,rating\n1,ann,Heat,2,3.5",
        'user,item,review,rating\n1,2,"Good, ""very""\n\n4,5,x,1\nEnd",3.5',
        "user item ratings\nuser\titem\trating\n1\t2\t3.5",
        "user,item,rating\n1,2,1\n\ufeffuser,item,rating\n1,2,3.5",
        "# From our shop\n1 2 3.5",
        'user,item,rating\n"1", "2" ,"3,5"',
        "1::2::3.5::978300760",
    ],
)
def test_other_programs_headers(content, file):
    assert triples(file(content)) == [("1", "2", 3.5)]


@pytest.mark.parametrize("header", ["", "a,b,c,d,e\n", "V1,V2,V3,V4,V5\n", "item,user,x,y,rating\n"])
def test_columns_option_outranks_any_header(header, file):
    columns = ["user", "item", "_", "rating", "_"]
    assert triples(file(header + "1,2,9,4,9\n5,6,9,3,9"), columns=columns) == [("1", "2", 4), ("5", "6", 3)]


@pytest.mark.parametrize("rows", ["user1,user2\nuser3,user1", "NA,u1\n5,u2", "ann,bob\nbob,cy", "Al B,Cy 2\nDi E,Fo 3"])
def test_a_first_row_of_words_is_not_lost(rows, file):
    links = tables.read_links(file(rows))
    assert set(map(",".join, zip(links.users.texts(), links.friends.texts(), strict=True))) == set(rows.split("\n"))


def test_pandas_numbers_for_columns_are_no_row(file):
    rows = [("ann", "7", 4), ("bob", "8", 3)]
    assert triples(file(pd.DataFrame(rows).to_csv(index=False))) == rows
    assert tables.read_features(file(pd.DataFrame(rows).to_csv(index=False))).users.tolist() == ["ann", "bob"]


@pytest.mark.parametrize(
    ("read", "content", "doubted"),
    [
        (tables.read_links, "wer,wen\nann,bob\nbob,cy", True),
        (tables.read_links, "ann,bob\nbob,cy", False),
        (triples, "0,1,2\n5,6,3\n7,8,4", True),
        (triples, "0,1,3\n5,6,3\n7,8,4", False),
        (tables.read_names, "Artikel\nm1\nm2", True),
        (tables.read_names, "cat\ndog\nfox", False),
    ],
)
def test_a_first_row_that_could_be_a_header_is_pointed_out(read, content, doubted, file, monkeypatch):
    warnings = []
    monkeypatch.setattr(logging.getLogger("fedsocial"), "warning", lambda text, *parts: warnings.append(text % parts))
    read(file(content))
    assert any("line 1" in warning and "was read as data" in warning for warning in warnings) == doubted


def test_a_user_may_be_called_total(file):
    assert "total" in tables.read_features(file("user,a\nann,1\nbob,2\ntotal,7")).users


@pytest.mark.parametrize("separator", ["\t", ",", ";", "::"])
def test_ids_that_end_in_a_number_are_not_cut(separator, file):
    users, items = tables.read_questions(file(f"ann{separator}Rocky 2\nbob{separator}Alien 3"), with_items=True)
    assert (users.names.tolist(), items.names.tolist()) == (["ann", "bob"], ["Alien 3", "Rocky 2"])


@pytest.mark.parametrize("separator", [",", "\t", ";"])
def test_agrees_with_the_csv_module_across_blocks(separator, file, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 700)
    draw = random.Random(0)

    def word(letters):
        return "".join(draw.choices(letters, k=draw.randint(1, 9)))

    rows = [("u" + word('ab ,;"\t') + "x", word('a\n\n",;\t'), str(k)) for k in range(200)]
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([("user", "review", "item"), *rows])
    users, items = tables.read_questions(file(out.getvalue()), with_items=True)
    assert list(zip(users.texts(), items.texts(), strict=True)) == [(user, item) for user, _, item in rows]
    with pytest.raises(InputError, match=f"line {out.getvalue().count(chr(10)) + 1}: the user is missing"):
        tables.read_questions(file(out.getvalue() + separator * 2 + "1"), with_items=True)


@pytest.mark.parametrize("dtype", ["int64", "Int64", "float64", "float32", "category", "str", "uint8"])
def test_ids_of_a_frame_are_those_of_a_file(dtype):
    frame = pd.DataFrame({"user": [10, 9], "item": [1, 2], "rating": [4, 5]}).astype(dtype)
    assert triples(frame) == triples(frame.set_axis(range(3), axis=1)) == [("10", "1", 4), ("9", "2", 5)]


@pytest.mark.parametrize("name", ["a*.data", "a[1].data", "a?.data", "it's.data", "user=9/a.data"])
def test_a_path_is_never_a_pattern(name, tmp_path):
    (tmp_path / "user=9").mkdir()
    pl.DataFrame({"user": [8], "item": [8], "rating": [8]}).write_parquet(tmp_path / "a1.data")
    pl.DataFrame({"user": [1], "item": [2], "rating": [3]}).write_parquet(tmp_path / "right")
    assert triples((tmp_path / "right").rename(tmp_path / name)) == [("1", "2", 3)]


def test_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=["1,2,3\n"]).start()
    assert triples(tmp_path / "pipe") == [("1", "2", 3)]
