"""What can't be read for certain is refused, with its cause and its line."""

import contextlib
import gzip
import lzma
import random
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest

from fedsocial_common.data import tables
from fedsocial_common.data.ids import as_names
from fedsocial_common.data.tables import limits, text
from fedsocial_common.errors import InputError

ratings = partial(tables.read_interactions, rated=True, scale=(1, 5))
plays = partial(tables.read_interactions, rated=False)
labels = partial(tables.read_labels, allowed=as_names(["cat"]), featured=as_names(["1"]))
links = partial(tables.read_links, users=as_names(["1", "2"]))
TOP = "Title\n\nuser,item,rating\n1,1,3\n\n"


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (ratings, TOP + "1,2,", "line 6: the rating is missing"),
        (ratings, TOP + "1,2,good\n1,3,bad", "line 6: the rating is 'good'"),
        (ratings, TOP + "1,2,NaN", "line 6: the rating is 'NaN'"),
        (ratings, TOP + "1,2,inf", "line 6: the rating is 'inf'"),
        (ratings, TOP + '1,2,"1,234"', "line 6: .* not a plain number"),
        (ratings, TOP + "1,2,5.5\n1,2,4", "line 6: the rating 5.5 is off the scale of 1 to 5"),
        (ratings, TOP + "1,2,3,5", "line 6: the row doesn't have 3 fields"),
        (ratings, TOP + "1,2", "line 6: the row doesn't have 3 fields"),
        (ratings, TOP + " ,2,3", "line 6: the user is missing"),
        (ratings, TOP + '"1,2,3\n4,5,3\n', "line 6: .* not closed"),
        (ratings, TOP + '"1,2,3\n4",5,3\n', "line 6: the user holds a line break"),
        (ratings, TOP + '"1,2,3\n"4",5,3\n', "line 6: .* not closed"),
        (ratings, "ann,heat,NA\nbob,up,4\ncy,jaws,3", "line 1: the rating is 'NA'"),
        (ratings, "1,2,3\nuser,item,rating\n4,5,3", "line 2: the header stands below"),
        (ratings, "user,item\n1,2", "no rating column"),
        (ratings, "1,2\n3,4", "no header and 2 columns"),
        (ratings, "1,2,3,4,5", "5 columns.*--columns"),
        (plays, "kunde,ware\n1,2\n3,4", "'kunde', 'ware'.*--columns"),
        (plays, "user,movieId,artistId\n1,2,3", "more than one item column.*--columns"),
        (plays, "".join(f"{k},7,{k + 20},4\n" for k in range(6)), "count the rows.*--columns"),
        (partial(plays, columns=["user", "item"]), "1,2,3", "names 2 columns, but .* has 3"),
        (partial(plays, columns=["user", "item", "ratng"]), "1,2,3", "unknown name 'ratng'"),
        (plays, "user,item\nZoë,1\n".encode() + "Zoë,2".encode("cp1252"), "line 3 is not text in UTF-8"),
        (plays, "user,item\n1,Зимняя".encode("cp1251"), "line 2 is not text in UTF-8"),
        (plays, "user,item\n1,1".encode("utf-16")[:-1], "not text in UTF-8"),
        (plays, b"%PDF-1.7\n\0\0\1", "not text"),
        (plays, b"PK\x03\x04 cut short", "incomplete archive"),
        (plays, b"\xd0\xcf\x11\xe0 cut short", "can't be read as a workbook"),
        (plays, "%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 3", "is a matrix"),
        (plays, "1 7:4 9:2.5\n2 3:1\n3 1:1 2:2 3:3 4:4 5:5", "sparse matrix"),
        (plays, ("4" + ",99" * 30 + "\n") * 5, "looks like a matrix.*one row for each pair[^-]*$"),
        (plays, "user," + ",".join("abcdefghij") + "\nann,,1,,,,,,,,2\nbob,3,,,,,,,,,", "looks like a matrix"),
        (plays, "1,,3,,5,,,,,,2\n2,4,,,,,,,,,\n3,,,1,2,2,,,,,\n4,,1,1,,,,,,,", "matrix"),
        (plays, "user,Heat,Up,Jaws,Big\nann,1,,2,\nbob,,3,,4", "if it is a matrix"),
        (plays, "user,item\n1,9.78044E+12", "line 2: the item has lost digits"),
        (plays, "user;item;plays\n1;1;12\n1;2;1.200", "line 3: the strength is '1.200'"),
        (plays, "user,item,plays\n1,1,1e300", "line 2: the strength is past the limit"),
        (plays, '{"user": 1, "item": 2}\n{"user": 1, "item"\n{"user": 1, "item": 3}', "line 2 is not sound JSON"),
        (plays, "[1, 2]\n[1, 3]", "lists in place of objects"),
        (tables.read_names, '["m1", "m2"]', "lists in place of objects"),
        (plays, '{"user": 1, "item": 2}\n[1, 3]', "an object for each row"),
        (plays, lzma.compress(b"1,2"), "other than gzip or zip"),
        (plays, "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12", "pointer to a file"),
        (links, "1,2,1,3\n2,1,1,4\n1,3,1,5\n3,1,1,2", "holds no times.*a header"),
        (plays, '// ours\n{"user": 1, "item": 2}', "line 1 is not sound JSON"),
        (plays, '{"user": 1, "item": [2, 3]}', "record 1: the item holds lists"),
        (plays, 'user,item,note\n"1"x,"a,b",c', "line 2: a quotation mark"),
        (ratings, 'user,item,rating,note\n1,1,3,"a, b"\n1,2,3,"Blue\n1,3,3,x\n1,4,3,12"', "line 3: .* rows below"),
        (plays, gzip.compress(b"1,2\n" * 99)[:-9], "incomplete archive"),
        (plays, b"PAR1\x15 cut short", "can't be read as a table"),
        (links, "user,friend\nu1,u2", "shares no user.*'u1'.*'1', '2'"),
        (links, "user,friend\n1,2.0", "otherwise.*'2.0' for '2'"),
        (links, "user,friend,client\n1,2,a\n1,2,b", "line 2: .* on another client"),
        (labels, "user,label\n1,cat\n1,dog", "line 3: the label 'dog' is not one of 'cat'"),
        (labels, "user,label\n1,cat\n2,cat", "line 3: the user '2' has no features"),
        (tables.read_features, "user,b,a\n1,2,3\n2,x,4", "line 3: the feature 'b' is 'x'"),
        (tables.read_features, "user,a\n1,1e60", "line 2: the feature 'a'"),
        (tables.read_features, "user,a\n1,2\n1,3", "line 3: the user '1' already has a row"),
        (tables.read_features, "user,a,b\nann,1,2\nbob,3,.5\nTotal:,4,2.5", "line 4: 'Total:' adds up the other rows"),
        (tables.read_features, "user,a,a\n1,2,3", "two columns named 'a'"),
        (tables.read_features, "user,a,label\n1,2,3", "give the answer away"),
        (tables.read_names, "m1,Heat\nm2,Up", "one id or several columns"),
        (plays, "user,item\n1," + "x" * 1001, "line 2: the item is longer than the limit of 1,000"),
        (plays, gzip.compress(b"1,2\n" + b"x" * 9_000_000), "line 2 is longer than the limit of 1,000,000"),
        (plays, 'user,item\n1,"2\n' + "3,4\n" * 2_000_000, "line 2: .* not closed"),
        (tables.read_names, gzip.compress(b"1\n" * 10_000_002, 1), "more rows than the limit of 10,000,000"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_refused(read, content, message, file):
    with pytest.raises(InputError, match=message) as caught:
        read(file(content))
    assert "table.csv" in str(caught.value) or str(caught.value).startswith("--columns")


@pytest.mark.parametrize(
    ("read", "header"),
    [
        (ratings, "user,item,rating"),
        (links, "user,friend"),
        (labels, "user,label"),
        (tables.read_features, "user,age"),
        (tables.read_names, "item"),
        (tables.read_item_names, "id,name"),
        (partial(tables.read_questions, with_items=True), "user,item"),
        (partial(tables.read_questions, with_items=False), "user"),
    ],
)
def test_no_rows(read, header, file):
    for content in ("", "\n \n", header, header + "\r\n\r\n"):
        with pytest.raises(InputError, match="has no rows"):
            read(file(content))
    with pytest.raises(InputError, match="has no rows"):
        read(pd.DataFrame(columns=header.split(",")))


@pytest.mark.parametrize(
    ("users", "message"),
    [
        ([1, np.nan], "row 2: the user is missing"),
        (["a", None], "row 2: the user is missing"),
        ([1.0, 1e19], "row 2: .* lost digits"),
        ([[1], [2]], "holds lists"),
    ],
)
def test_frames(users, message):
    with pytest.raises(InputError, match=message):
        plays(pd.DataFrame({"user": users, "item": [1, 2]}))


def test_no_jumble_ends_in_a_traceback(file):
    draw = random.Random(0)
    pieces = [
        *'\n\n\n,,,\t;| ""1123a#',
        "::",
        "user",
        "item",
        "friend",
        "label",
        "rating",
        "---",
        "\r",
        "%",
        "time",
        "1/2/3",
        '{"',
    ]
    readers = [ratings, plays, links, labels, tables.read_features, tables.read_names, tables.read_item_names]
    readers += [tables.read_item_features, partial(plays, columns=["user", "items"])]
    readers += [partial(tables.read_questions, with_items=False), partial(plays, columns=["item", "user"])]
    for _ in range(150):
        with contextlib.suppress(InputError):
            assert draw.choice(readers)(file("".join(draw.choices(pieces, k=draw.randint(1, 14))))) is not None


def test_what_is_no_file(tmp_path):
    for source in (tmp_path / "absent.csv", "http://127.0.0.1:1/ratings.csv"):
        with pytest.raises(InputError, match=r"Can't read .*No such file"):
            plays(source)
    (tmp_path / "ratings.csv").write_text("1,2")
    with pytest.raises(InputError, match="is a folder, but not one of Parquet parts"):
        plays(tmp_path)
    with pytest.raises(InputError, match=r"not ndarray.*scipy\.sparse"):
        plays(np.ones((3, 3)))
    with pytest.raises(InputError, match="not list"):
        plays([(1, 2)])


def test_too_many_features(file, monkeypatch):
    monkeypatch.setattr(limits, "FEATURE_VALUES", 5)
    with pytest.raises(InputError, match="more rows than the limit of 2"):
        tables.read_features(file("user,a,b\n1,0,0\n2,0,0\n3,0,0"))


def test_the_line_limit_is_exact_wherever_a_block_ends(file, monkeypatch):
    monkeypatch.setattr(limits, "LINE_LENGTH", 10)
    for block in (5, 12, 99):
        monkeypatch.setattr(text, "BLOCK", block)
        assert len(plays(file("1,2\n3,45678901\n5,6")).users) == 3
        with pytest.raises(InputError, match="line 2 is longer"):
            plays(file("1,2\n3,456789012\n5,6"))


def test_several_tables_in_one_file_are_named(file, tmp_path):
    table = pd.DataFrame({"user": [1], "item": [2]})
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book, zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        for name in ("March", "April"):
            table.to_excel(book, sheet_name=name)
            archive.writestr(name, table.to_csv())
    for name in ("book.xlsx", "both.zip"):
        with pytest.raises(InputError, match="'March', 'April'"):
            plays(tmp_path / name)
