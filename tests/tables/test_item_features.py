"""From the file to the record, and through a run's spec to a client."""

import base64
import json
import random

import numpy as np
import pandas as pd
import pytest

from fedsocial import inputs
from fedsocial_common.data import packed_features, tables
from fedsocial_common.errors import InputError
from fedsocial_common.run_spec import RunSpec

TABLE = "item,genres,year,shelf_id\nm2,Drama| Comedy |Drama,0,7\nm1,(none),NA,7\nm3,,1999.5,\nm2,Noir,0,\nm4,,,"
ENTRIES = {
    "m1": {"genres=(none)": 1, "shelf_id=7": 1},
    "m2": {"genres=Comedy": 1, "genres=Drama": 1, "genres=Noir": 1, "shelf_id=7": 1, "year": 0},
    "m3": {"year": 1999.5},
}


def entries(features):
    assert (np.diff(features.item * len(features.names) + features.feature) > 0).all()
    assert all(ids.tolist() == sorted(set(ids)) for ids in (features.items, features.names))
    assert features.numeric.tolist() == ["=" not in name for name in features.names]
    found = {item: {} for item in features.items}
    for item, feature, value in zip(features.item, features.feature, features.value, strict=True):
        found[features.items[item]][features.names[feature]] = value
    return found


@pytest.fixture
def spec(file):
    return inputs.draw_up({"catalogue": ["m0", "m1", "m2", "m3"], "item_features": file(TABLE + "\nelse,Epic,1,1")})


def test_words_numbers_and_several_rows_for_an_item(file):
    assert entries(tables.read_item_features(file(TABLE))) == ENTRIES


def test_lists_are_words(file):
    frame = pd.DataFrame({"item": [1, 2, 3], "tags": [["a", "b"], ["b"], []]})
    for source in (frame, file(frame.to_json(orient="records", lines=True))):
        assert entries(tables.read_item_features(source)) == {"1": {"tags=a": 1, "tags=b": 1}, "2": {"tags=b": 1}}


def test_titles_are_no_features(file, said):
    found = tables.read_item_features(file("".join(f"{k}::Film {k} (1999)::{'AB'[k % 2]}\n" for k in range(30))))
    assert found.names.tolist() == ["2=A", "2=B"]
    assert "Not used, since items hardly share their words: '1'" in said()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item,year\n" + "".join(f"{k},1999\n" for k in range(20)) + "x,l999", "line 22: the feature 'year' is 'l999'"),
        ('item,price\na,3\nb,"$1,200"', r"line 3: the feature 'price' is '\$1,200'"),
        ("item;pages\na;300\nb;1.200", "line 3: the feature 'pages' is '1.200'"),
        ("item,size\na,1e300", "line 2: the feature 'size'"),
        ("item,year\na,1999\na,2000", "line 3: another row gives this item another 'year'"),
        ("item,price\na,1\nb,2\nTotal,3", "line 4: 'Total' adds up"),
        ("item,genre\na,\nb,", "no number, and no word"),
        ("item,genre\na," + "x" * 1000, "longer than the limit of 1,000"),
    ],
)
def test_refused(content, message, file):
    with pytest.raises(InputError, match=message):
        tables.read_item_features(file(content))


@pytest.mark.parametrize("limit", ["MOST_ENTRIES", "MOST_NAMES"])
def test_limits_hold_for_files_and_for_servers(limit, spec, file, monkeypatch):
    fields = spec.fields()
    monkeypatch.setattr(packed_features, limit, 5)
    with pytest.raises(InputError, match="the limit of 5"):
        tables.read_item_features(file(TABLE))
    with pytest.raises(ValueError, match="item features"):
        RunSpec.of(fields)


def test_a_client_gets_the_features_of_the_catalogue(spec):
    received = RunSpec.of(json.loads(spec.text))
    assert entries(received.item_features) == entries(spec.item_features) == ENTRIES
    assert (received.digest, received.differences(spec)) == (spec.digest, [])


def test_other_features_are_another_run(spec, file):
    for features in (None, file(TABLE.replace("1999.5", "1999"))):
        other = inputs.draw_up({"catalogue": spec.catalogue, "item_features": features})
        assert other.differences(spec) == spec.differences(other) == ["the item features differ"]
        assert ("item_features" in other.text) == (features is not None)


def test_whatever_a_server_sends_is_refused_or_sound(spec):
    draw, refused = random.Random(0), 0
    for _ in range(400):
        fields = spec.fields()
        packed, name = fields["item_features"], draw.choice(list(fields["item_features"]))
        if draw.random() < 0.3:
            packed[name] = draw.choice(
                [None, 7, "", "é", [], [1], {}, ["b", "a"], ["\ud800"] * 6, packed["names"][::-1]]
            )
        elif name != "names":
            content = bytearray(base64.b64decode(packed[name]))
            place = draw.randrange(len(content))
            content[place : place + draw.randrange(3)] = draw.choices([0, 1, 5, 6, 127, 255], k=draw.randrange(3))
            packed[name] = base64.b64encode(content).decode()
        else:
            draw.shuffle(fields["catalogue"])
        try:
            features = RunSpec.of(fields).item_features
        except ValueError:
            refused += 1
            continue
        assert (np.diff(features.item * len(features.names) + features.feature) > 0).all()
        assert features.items.tolist() == sorted(features.items[np.unique(features.item)])
        assert (features.value[~features.numeric[features.feature]] == 1).all()
        assert (abs(features.value) <= packed_features.LARGEST_NUMBER).all()
    assert 200 < refused < 400
