import csv
import io
import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedsocial_common.data import tables
from fedsocial_common.data.ids import as_names
from fedsocial_common.data.tables import writers
from fedsocial_common.errors import InputError

PIECES = [*" \t,;|\"'=#%`-1{\\\ufeff\u00a0\u2028\x1f", "::", "---", "user", "item", "id", "movie", "label", "PAR1", "é"]
ANY_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0"), min_size=1)
IDS = st.lists(
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join) | ANY_TEXT, min_size=1, unique=True
)
seeded = settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


@seeded
@given(IDS)
def test_names_come_back(tmp_path, ids):
    tables.write_names(tmp_path / "names", as_names(ids))
    assert tables.read_names(tmp_path / "names").tolist() == sorted(ids)


@seeded
@given(IDS, st.floats(allow_nan=False, allow_infinity=False))
def test_data_comes_back(tmp_path, ids, rating):
    names = as_names(sorted(ids))
    tables.write_data(tmp_path / "data", {"user": names, "item": names[::-1], "rating": np.full(len(ids), rating)})
    found = tables.read_interactions(tmp_path / "data", rated=None)
    assert found.users.texts().tolist() == found.items.texts().tolist()[::-1] == sorted(ids)
    assert set(found.ratings) == {rating}


def test_ids_that_spell_the_header_come_back(tmp_path):
    tables.write_data(tmp_path / "data", {"user": as_names(["user"]), "item": as_names(["item"])})
    assert tables.read_interactions(tmp_path / "data", rated=None).users.names.tolist() == ["user"]


def test_an_id_that_no_reader_accepts_is_not_written(tmp_path):
    with pytest.raises(InputError, match="line break"):
        tables.write_names(tmp_path / "names", as_names(["a\nb"]))
    assert not list(tmp_path.iterdir())


def written(columns, format):
    stream = io.StringIO()
    tables.write_table(stream, columns, format)
    return stream.getvalue()


def test_formulas_stay_text_in_csv_and_exact_in_json(monkeypatch):
    monkeypatch.setattr(writers, "CHUNK", 4)
    formulas = ["=1+1", "=a", "+SUM(A1)", "-2|cmd", "@x!A1", "@a[1]"]
    texts = ["@ann", "-5", "+44 20", "a=b(c)", 'a,"b"', "<b>", "007", " a", "%s"]
    columns = {"user": as_names(formulas + texts), "rank": np.arange(15), "score": np.arange(15, dtype=np.float32) / 10}
    numbers = [(k, k / 10) for k in range(15)]
    safe = [f"'{formula}" for formula in formulas] + texts
    assert list(csv.reader(io.StringIO(written(columns, "csv")))) == [
        list(columns),
        *([user, str(rank), str(score)] for user, (rank, score) in zip(safe, numbers, strict=True)),
    ]
    assert json.loads(written(columns, "json")) == [
        {"user": user, "rank": rank, "score": score}
        for user, (rank, score) in zip(formulas + texts, numbers, strict=True)
    ]


def test_no_rows_and_no_number():
    assert written({"user": as_names([])}, "csv") == "user\n"
    assert json.loads(written({"user": as_names([])}, "json")) == []
    assert json.loads(written({"score": np.array([np.nan, 1e-20])}, "json")) == [{"score": None}, {"score": 1e-20}]
