import random
from datetime import UTC, datetime, timedelta, timezone

import pandas as pd
import polars as pl
import pytest

from fedsocial_common.data import tables
from fedsocial_common.errors import InputError
from fedsocial_common.settings.data import RowOptions

DRAW = random.Random(0)
MOMENTS = [datetime.fromtimestamp(DRAW.randrange(10**9, 18 * 10**8), UTC) for _ in range(30)]
MOMENTS += [datetime(2024, 1, 31, hour, tzinfo=UTC) for hour in (0, 12)]
ZONE = timezone(-timedelta(hours=3, minutes=30))


def times(source, **options):
    if isinstance(source, list):
        source = pd.DataFrame({"user": [f"{k:03}" for k in range(len(source))], "item": 1, "time": source})
    return tables.read_interactions(source, rated=False, options=RowOptions(**options)).times.tolist()


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%d %H:%M:%S %z", "%Y/%m/%d %H:%M:%S", "%Y%m%d"),
        *("%Y%m%d%H%M%S", "%d/%m/%Y", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%m/%d/%y", "%m %d, %Y", "%d-%b-%y"),
        *("%d %B %Y", "%A, %B %d, %Y at %I:%M %p", "%a, %d %b %Y %H:%M:%S %z", "%a %b %d %H:%M:%S %z %Y"),
        *("%d/%b/%Y:%H:%M:%S %z", "%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%dT%H:%M:%S.%fZ", "%d.%m.%Y %H:%M:%S,%f"),
        *(
            "%Y%m%dT%H%M%SZ",
            "%Y年%m月%d日",
            "%a %b %d %Y %H:%M:%S GMT%z (Newfoundland Time)",
            "%H:%M %d-%m-%Y",
            "%b %Y",
        ),
    ],
)
def test_dates_agree_with_the_standard_library(pattern):
    texts = [f"{each.replace(microsecond=250_000).astimezone(ZONE):{pattern}}" for each in MOMENTS]
    parsed = [datetime.strptime(text, pattern) for text in texts]
    assert times(texts) == [each.replace(tzinfo=each.tzinfo or UTC).timestamp() for each in parsed]


def test_unix_time_in_any_unit_and_typed_columns(file):
    seconds = [each.timestamp() for each in MOMENTS]
    for unit in (1, 10**3, 10**6, 10**9):
        assert times([int(second) * unit for second in seconds]) == pytest.approx(seconds, abs=1e-3, rel=0)
    assert times(MOMENTS) == times([each.astimezone(ZONE) for each in MOMENTS]) == seconds
    assert times(pl.DataFrame({"user": 1, "item": 1, "date": [MOMENTS[-1].date()]})) == [seconds[-2]]
    assert times(file("1,2,1700000000\n2,2,1700000001")) == [1700000000, 1700000001]
    assert times([1, 2, 30_000]) == [1, 2, 30_000]


def test_day_and_month_are_never_guessed():
    february, january = (datetime(2024, *day, tzinfo=UTC).timestamp() for day in ((2, 1), (1, 2)))
    for text in ("01/02/2024", "1.2.2024", "01-02-2024 00:00"):
        with pytest.raises(InputError, match="--time-format day-first or --time-format month-first"):
            times([text, "2024-03-20"])
        assert times([text], time_format="day-first") == [february] == times([text, "13/02/2024"])[:1]
        assert times([text], time_format="month-first") == [january] == times([text, "02/13/2024"])[:1]
    with pytest.raises(InputError, match="day-first or --time-format year-first"):
        times(["24/02/01"])
    assert times([45323], time_format="spreadsheet") == times(["24/02/01"], time_format="year-first") == [february]


@pytest.mark.parametrize(
    "text", ["02/13/2024", "2024-02-30", "2024-01-31 25:61", "2024-01-31 10:00 EST", "soon", "inf"]
)
def test_what_is_no_time_like_the_others_is_refused(text):
    with pytest.raises(InputError, match="row 3: the time is"):
        times(["13/02/2024", "14/02/2024", text])


def test_a_row_without_a_time_depends_on_no_other_row():
    assert times(["", "2024-01-01", "NA"])[::2] == times([None, 5.0])[:1] * 2 == [0, 0]


def test_zero_dates_are_no_time():
    assert times(["0000-00-00 00:00:00", "0001-01-01T00:00:00", "1970-01-02"]) == [0, 0, 86_400]


@pytest.mark.parametrize("text", ["2024-01-31 10:00 EST", "13. März 2015", "5 мая 2015", "3:45", "01/02"])
def test_a_column_with_no_time_that_can_be_read_is_left_out_with_a_warning(text, file, said):
    assert tables.read_interactions(file(f"user,item,date\n1,1,{text}\n1,2,{text}"), rated=False).times is None
    assert f"line 2: the time is {text!r}" in said()
    with pytest.raises(InputError, match="row 1: the time is"):
        times([text, "2024-01-31"])


def test_of_two_times_neither_is_guessed(file, said):
    assert tables.read_interactions(file("user,item,order_date,review_date\n1,1,5,6"), rated=False).times is None
    assert "not used: 'order_date', 'review_date'" in said()


def test_one_row_among_thousands_settles_the_order_or_is_refused(said):
    assert times(["01/02/2024"] * 3001 + ["02/13/2024"])[0] == datetime(2024, 1, 2, tzinfo=UTC).timestamp()
    assert "Dates were read month-first" in said()
    with pytest.raises(InputError, match="row 3002: the time is"):
        times(["13/02/2024"] * 3001 + ["02/13/2024"])


def test_a_column_may_mix_formats():
    texts = ["Jan 1st, 2024", "Jan 2nd, 2024", "January 3rd 2024", "2024-01-04", "5 Jan 24", "1704499200"]
    assert times(texts) == [datetime(2024, 1, day, tzinfo=UTC).timestamp() for day in range(1, 7)]


def test_one_moment():
    for text in ("2024-01-31", "31 Jan 2024", "31/01/2024", "20240131", "1706659200000", "2024-01-31T01:00:00+01:00"):
        assert tables.moment(text) == 1706659200
    assert [tables.moment(text) for text in ("01/02/2024", "soon", "", "nan")] == [None] * 4
