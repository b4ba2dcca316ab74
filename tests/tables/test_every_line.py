"""No row vanishes: each line is read, counted as skipped, or named in a refusal."""

import csv
import io
import random
import re

import pytest

from fedsocial_common.data import tables
from fedsocial_common.errors import InputError
from fedsocial_common.settings.data import RowOptions


@pytest.mark.parametrize("separator", ["\t", ",", ";", "::", "|"])
def test_stray_quotation_marks_lose_no_row(separator, file):
    draw = random.Random(separator)
    for _ in range(12):
        place = draw.randrange(4)
        notes = ["plain words"] * 60
        for row in draw.sample(range(60), draw.randint(1, 4)):
            notes[row] = draw.choice(['"Blue Harbour', 'Night Ferry 12"', '"Weird Al" live', '"', 'a 5" disc'])
        rows = [["user", "item", "rating"], *([f"u{k % 7}", str(k), str(k % 5 + 1)] for k in range(60))]
        lines = [[*row[:place], note, *row[place:]] for row, note in zip(rows, ["text", *notes], strict=True)]
        found = tables.read_interactions(file("\n".join(map(separator.join, lines))), rated=True)
        assert dict(zip(found.items.texts(), found.ratings, strict=True)) == {str(k): k % 5 + 1 for k in range(60)}


def test_reviews_of_several_lines_are_one_row_each_in_a_large_file(file, said):
    draw, out = random.Random(0), io.StringIO()
    lines = ["Good, very, very good", "", "# 1 in my list", 'the "best"', "5,5,5 stars", "%", "-----"]
    reviews = ["Well.\n" + "\n".join(draw.choices(lines, k=draw.randrange(4))) + " End" * 30 for _ in range(99)]
    csv.writer(out).writerows(
        [["user", "item", "rating", "text"], *([k, 1, 3, reviews[k % 99]] for k in range(90_000))]
    )
    assert len(tables.read_interactions(file(out.getvalue()), rated=True).users) == 90_000
    skipped = sum(int(count.replace(",", "")) for count in re.findall(r"\d[\d,]*\d", said().partition("skipped")[2]))
    assert 1 + 90_000 + skipped == out.getvalue().count("\n")
    with pytest.raises(InputError, match=f"line {out.getvalue().count(chr(10)) + 1}: the row doesn't have 4 fields"):
        tables.read_interactions(file(out.getvalue() + "1,2\n"), rated=True)


def test_the_read_back_accounts_for_each_line(file, said):
    header = "Stars,Movie ID,note,userId,Timestamp"
    lines = ["Our export", "", header, "# a comment", '4,m1,"two\nlines",ann,1700000000', "", header, "-1,m2,,ann,1"]
    lines += ["2,m2,,,1", "2,m1,,bob,1600000000", "3,m1,,bob,1650000000", "3,m2,,#cy,", "(7 rows)"]
    tables.read_interactions(file("\n".join(lines)), rated=True, options=RowOptions(missing=-1, skip_incomplete=True))
    assert said().partition(": ")[2].splitlines() == [
        "rating = 'Stars', item = 'Movie ID', user = 'userId', time = 'Timestamp'; not used: 'note'.",
        "  3 rows of 3 users and 2 items. Ratings from 3 (2 rows) to 4. "
        "Times from 2022-04-15 05:20 to 2023-11-14 22:13.",
        "  With no time, and so the oldest: 1 row. 1 more row repeats a user and an item: the latest rating counts. "
        "Lines skipped: 2 above the table, 1 of comment, 1 empty, 1 repeating the header, 1 of decoration, "
        "1 inside quoted fields, 1 marked -1, 1 incomplete.",
    ]


def test_a_marker_that_is_a_number_is_still_a_good_id(file):
    def users(missing):
        source = file("user,item,rating\n0,0,3\n1,0,0.0\nNULL,1,2")
        return tables.read_interactions(source, rated=True, options=RowOptions(missing=missing)).users.names.tolist()

    assert (users(0), users("NULL")) == (["0", "NULL"], ["0", "1"])


def test_links_say_how_many_count_here(file, said):
    tables.read_links(file("a,b\nb,a\nb,a\na,a\na,far\nb,away"), users=tables.read_names(["a", "b"]))
    assert "4 links, of which 2 lead to users of this data" in said()
    assert "1 repeating a link, 1 linking a user to themselves" in said()
