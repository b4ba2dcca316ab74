"""Where a guess could be wrong there is a refusal, and each option that it offers works when it is pasted."""

import argparse
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from fedsocial import inputs
from fedsocial.commands import flags
from fedsocial_common.errors import InputError
from fedsocial_common.settings.groups import SIMULATION_GROUPS

DRAW = np.random.default_rng(0)
ROWS = 300
USER, ITEM, STARS = np.arange(ROWS) // 10 + 100, DRAW.permutation(ROWS) + 500, DRAW.integers(1, 6, ROWS)
PLAYS, TIME = np.ceil(DRAW.lognormal(4, 2, ROWS)).astype(int), DRAW.integers(15 * 10**8, 16 * 10**8, ROWS)
WORDS = DRAW.choice(["Poor", "Fine", "Great"], ROWS)
OPTION = r"--task ranking(?: --columns [\w,]*\w)?|--columns \w+,[\w,]*\w|--scale \S+ [\d.]*\d|--skip-incomplete"
OPTION += r"|--missing=[^\s,]*\w|--time-format [\w-]+|--weights \S*\d'?"


def table(header=True, **columns):
    return pd.DataFrame(columns).to_csv(index=False, header=header)


def changed(column, value, rows=1):
    return [*column[:200], *[value] * rows, *column[200 + rows :]]


def read(path, words):
    parser = argparse.ArgumentParser()
    flags.add_settings(parser, *SIMULATION_GROUPS)
    given = flags.given_settings(parser.parse_args(shlex.split(words)))
    return inputs.read_client_data(path, given, task=given.get("task", "rating")).rows


RANKING = "--task ranking"
CASES = {
    "counts by name": (table(user=USER, item=ITEM, plays=STARS), "", "like counts.*--task ranking.*--scale"),
    "counts": (table(userID=USER, artistID=ITEM, weight=PLAYS), "", "like counts.*--task ranking.*--scale"),
    "small counts": (
        table(False, u=USER, i=ITEM, r=DRAW.zipf(2, ROWS).clip(max=DRAW.integers(9, 60, ROWS))),
        "",
        "counts",
    ),
    "times": (table(False, u=USER, i=ITEM, t=TIME), "", "like times.*--columns user,item,time"),
    "a wild value": (table(user=USER, item=ITEM, rating=changed(STARS, 999)), "", "line 202: the rating 999 is far"),
    "a typo": (table(user=USER, item=ITEM, rating=changed(STARS, 44)), "", "line 202: the rating 44 is far"),
    "a low one": (table(user=USER, item=ITEM, rating=changed(STARS, -99)), "", "line 202: the rating -99 is far"),
    "a marker": (table(user=USER, item=ITEM, rating=changed(STARS, 99, 100)), "", "line 202: the rating 99 is far"),
    "a word": (table(user=USER, item=ITEM, rating=changed(STARS, "NA")), "", "line 202: the rating is 'NA'"),
    "off the scale": (table(user=USER, item=ITEM, rating=changed(STARS, -1)), "--scale 1 5", "line 202: .* off the"),
    "unknown names": (table(User_ID=USER, Anime_ID=ITEM, Feedback=STARS), "", "--columns user,item,rating "),
    "no known name": (table(wer=USER, was=ITEM, wann=TIME, note=STARS), "", "--columns user,item,time,rating "),
    "a log": (table(False, u=USER, t=TIME, i=ITEM, a=WORDS, b=WORDS), RANKING, "--columns user,time,item,_,_ "),
    "too few names": (table(a=USER, b=ITEM, c=STARS), "--columns user,item", "--columns user,item,rating "),
    "an index": (table(False, k=range(ROWS), u=USER, i=ITEM, r=STARS), "", "--columns _,user,item,rating "),
    "a category": (table(False, u=USER, i=ITEM, c=STARS * 3, r=STARS), "", "last column holds no times"),
    "two codes": (table(user=USER, asin=ITEM, parent_asin=ITEM // 2, rating=STARS), "", "'asin', 'parent_asin'"),
    "two things": (table(user=USER, artist_id=ITEM // 9, track=ITEM), RANKING, "'artist_id', 'track'"),
    "a title": (table(user=USER, title=WORDS, listing_id=ITEM, rating=STARS), "", "'title', 'listing_id'"),
    "few titles": (table(user=USER, title=WORDS, thing=ITEM), RANKING, r"2\d\d of 300 rows repeat"),
    "repeats": (table(False, u=USER, i=STARS % 2, r=STARS), "", r"2\d\d of 300 rows repeat"),
    "guests": (table(CustomerID=changed(USER, "", 70), StockCode=ITEM), RANKING, "line 202: .* 70 of 300 rows"),
    "lists": ("user,item\n1,7 8 9\n2,8 9 10 11", RANKING, "look like lists"),
    "lists of one length": (table(False, **{f"c{k}": ITEM + k for k in range(12)}), RANKING, "matrix"),
    "lists with no ratings": ("1 7 8 9 10\n2 8\n3 9 10", "", "a user and their items on each line"),
    "an event": (table(user=USER, item=ITEM, event=WORDS), f"{RANKING} --weights poor=0", "'fine', 'great'"),
    "words for counts": (table(user=USER, item=ITEM, value=WORDS), RANKING, "line 2: the strength is"),
    "day or month": ("user,item,date\n1,1,01/01/2024\n1,2,01/02/2024", RANKING, "line 3: .*'01/02/2024' could mean"),
    "days of a spreadsheet": ("user,item,date\n1,1,45306", RANKING, "could be a spreadsheet's dates"),
    "a duration": ("user,item,time\n1,2,2024-01-31\n1,1,3:45", RANKING, "line 3: the time is '3:45'"),
    "days among dates": ("user,item,date\n1,2,2024-01-31\n1,1,45306", RANKING, "45306 could be a spreadsheet's"),
    "dates for items": (table(False, u=USER, t=pd.to_datetime(TIME, unit="s"), i=ITEM), RANKING, "user,time,item "),
    "two counts": (table(user=USER, item=ITEM, clicks=STARS, purchases=STARS), RANKING, "user,item,strength,_ or"),
}


@pytest.mark.parametrize("case", CASES)
def test_advice_works_when_pasted(case, file):
    content, words, cause = CASES[case]
    with pytest.raises(InputError, match=cause) as caught:
        read(file(content), words)
    offered = re.findall(OPTION, str(caught.value))
    assert offered
    for option in offered:
        assert len(read(file(content), f"{words} {option}").users), option


@pytest.mark.parametrize(
    "ratings",
    [
        DRAW.integers(0, 8, ROWS),
        DRAW.integers(0, 101, ROWS),
        np.round(DRAW.uniform(-10, 10, ROWS), 2),
        np.where(DRAW.random(ROWS) < 0.7, 0, DRAW.integers(1, 11, ROWS)),
        changed(DRAW.choice([4, 5, 5, 5], ROWS), 3),
        changed(DRAW.integers(1, 11, ROWS), -1, 60),
        DRAW.choice([0, 50, 100], ROWS),
        DRAW.choice([-1, 1], ROWS),
    ],
)
def test_the_scales_that_people_use_are_believed(ratings, file):
    assert sorted(read(file(table(user=USER, item=ITEM, rating=ratings)), "").ratings) == sorted(ratings)
