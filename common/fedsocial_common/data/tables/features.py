"""Tables with a column for each feature: the users', which are numbers, and the items', which may be words."""

import re

import numpy as np

from fedsocial_common.data import packed_features
from fedsocial_common.data.ids import Ids, as_names
from fedsocial_common.data.packed_features import LARGEST_NUMBER, LONGEST_NAME
from fedsocial_common.data.records import Features, Homes, ItemFeatures, grouped
from fedsocial_common.data.tables import limits, schemas
from fedsocial_common.data.tables.cells import literal
from fedsocial_common.data.tables.opening import opened
from fedsocial_common.data.tables.table import IS_ABSENT, Source, Table, all_thousands
from fedsocial_common.errors import InputError
from fedsocial_common.phrases import counted, some

_TOTALS = ("total", "totals", "grandtotal", "sum")
_DRESSED_NUMBER = r"[-(\p{Sc} ]*\p{Nd}[\p{Nd}\p{Zs}.,．]*[)%\p{Sc}-]?"  # such as $1,200 or 15%
_MOSTLY = 0.8
_NEARLY_ALL = 0.9
_FEW_WORDS = 20  # too few to tell a column of titles from one of genres


def read_features(source: Source, *, homes: list[Homes] | None = None) -> Features:
    """`homes` collects where the table says that users live."""
    with opened(source, schemas.FEATURES) as table:
        if told := [name for name in table.features if schemas.plain(name) == "label"]:
            raise InputError(f"{table.name} has a column {told[0]!r}, which would give the answer away. Remove it.")
        table.require_complete(["user"])
        users, cells = table.ids("user"), "FROM (SELECT unnest(features) AS text FROM rows)"
        values = table.fetch("coalesce(try_cast(number(text) AS FLOAT), 'nan')", cells).reshape(len(users), -1)

        def problem(row: int) -> str:
            column = int(np.isfinite(values[row]).argmin())
            what = f"the feature {table.features[column]!r} is"
            if cell := table.text(f"features[{column + 1}]", row):
                return (
                    f"{what} {some([cell])}, which is not a plain number. Write it like 1234.5, or remove the column."
                )
            return f"{what} missing. Fill it in, or remove the row."

        table.refuse(~np.isfinite(values).all(axis=1), problem)
        _, first = np.unique(users.codes, return_index=True)
        table.refuse(
            first[users.codes] != np.arange(len(users)),
            lambda row: f"the user {users.texts()[row]!r} already has a row. Keep one row for each user.",
        )
        _refuse_totals(table, users, values[:-1].sum(axis=0, dtype=float), values[-1])
        if homes is not None:
            homes += table.homes(users)
        table.read_back(f"{counted(len(users), 'user')} with {counted(len(table.features), 'feature')}.")
        return Features(users.names, as_names(table.features), values[first])


def read_item_features(source: Source) -> ItemFeatures:
    """An item may have several rows, whose words add up."""
    with opened(source, schemas.ITEM_FEATURES) as table:
        table.require_complete(["item"])
        items, database = table.ids("item"), table.database
        database.execute(f"""CREATE TABLE cells AS SELECT *, number(text) AS value FROM (
            SELECT rowid AS row, generate_subscripts(features, 1) - 1 AS place, unnest(features) AS text FROM rows)
            WHERE text NOT {IS_ABSENT}""")
        numeric = _numeric_columns(table)
        database.execute(rf"""CREATE TABLE words AS SELECT DISTINCT row, place, nfc_normalize(trim(word)) AS word FROM (
            SELECT row, place, unnest(regexp_split_to_array(text, '[|\x00\n]')) AS word
            FROM cells WHERE place NOT IN {numeric}) WHERE trim(word) != ''""")
        unique = _unique_columns(table)
        heading = f"[{', '.join(map(literal, table.features))}][place + 1]"
        database.execute(f"""CREATE TABLE entries AS
            SELECT row, place, {heading} AS feature, value FROM cells WHERE place IN {numeric}
            UNION ALL SELECT row, place, {heading} || '=' || word, 1 FROM words WHERE place NOT IN {unique}""")
        features = _entries(table, items, numeric)
        if unique:
            names = some([table.features[place] for place in unique], 6)
            table.notes.append(f"Not used, since items hardly share their words: {names}.")
        if not len(features.item):
            raise InputError(f"{table.name} has no number, and no word that items share. Add genres, tags or authors.")
        findings = [f"{counted(len(features.items), 'item')}."]
        if worded := [name for place, name in enumerate(table.features) if place not in {*unique, *numeric}]:
            findings.append(f"{counted(int((~features.numeric).sum()), 'word')} in {some(worded, 6)}.")
        if numeric:
            findings.append(f"Numbers in {some([table.features[place] for place in numeric], 6)}.")
        table.read_back(*findings)
        return features


def _numeric_columns(table: Table) -> list[int]:
    """Those that hold numbers, unless their names say that these are ids. A few words among numbers are mistakes."""
    wrong = f"min(row) FILTER (value IS NULL OR NOT abs(value) <= {LARGEST_NUMBER})"
    if table.cells.decimal_comma:
        wrong = f"coalesce({wrong}, if({all_thousands('text')}, min(row) FILTER (contains(text, '.')), NULL))"
    meant_as_number = rf"value IS NOT NULL OR regexp_full_match(text, '{_DRESSED_NUMBER}')"
    query = f"SELECT place, count_if({meant_as_number}) / count(*), {wrong} FROM cells GROUP BY 1 ORDER BY 1"
    numeric = []
    for place, share, row in table.database.execute(query).fetchall():
        name = table.features[place]
        if share < _MOSTLY or re.search(r"(?i:(\b|_)id|code|isbn\d*|ean|upc)$|[a-z]I[dD]$", name):
            continue
        if row is not None:
            raise InputError(
                f"{table.where(row)}: the feature {name!r} is {some([table.text(f'features[{place + 1}]', row)])}, "
                f"among numbers. Write a number like 1234.5, up to {LARGEST_NUMBER:g}, or leave it empty. "
                f"If the column holds words, name it {name + '_id'!r}."
            )
        numeric.append(place)
    return numeric


def _unique_columns(table: Table) -> list[int]:
    """Titles, descriptions and addresses, which no two items share, and so say nothing about taste."""
    counts = "FROM (SELECT place, count(*) AS rows FROM words GROUP BY place, word) GROUP BY place"
    unique = f"sum(rows) > {_FEW_WORDS} AND count_if(rows = 1) > {_NEARLY_ALL} * sum(rows)"
    return sorted(table.fetch("place", f"{counts} HAVING {unique}").tolist())


def _entries(table: Table, items: Ids, numeric: list[int]) -> ItemFeatures:
    limits.check(table.name, table.fetch("count(*)", "FROM entries")[0], packed_features.MOST_ENTRIES, "values")
    row, place, value = (table.fetch(column, "FROM entries") for column in ("row", "place", "value"))
    feature = table.coded("feature", "entries")
    limits.check(table.name, len(feature.names), packed_features.MOST_NAMES, "different words")
    if long := [name for name in feature.names.tolist() if len(name) > LONGEST_NAME]:
        raise InputError(f"{table.name}: {some(long, 1)} is longer than the limit of {LONGEST_NAME:,} characters.")
    is_numeric = np.isin(feature.names, [table.features[column] for column in numeric])
    last = (row == len(items) - 1) & np.isin(place, numeric)
    if last.any():
        _refuse_totals(table, items, np.bincount(place, value)[place[last]] - value[last], value[last])
    owners = items.take(row)
    order, starts = grouped(owners, feature)
    first = order[starts]
    differs = order[value[order] != np.repeat(value[first], np.diff(starts, append=len(order)))]
    if len(differs):
        raise InputError(
            f"{table.where(row[differs[0]])}: another row gives this item another {feature.texts()[differs[0]]!r}. "
            "Keep one number for each item."
        )
    item = owners.codes[first]
    return ItemFeatures(owners.names, feature.names, is_numeric, item, feature.codes[first], value[first])


def _refuse_totals(table: Table, ids: Ids, sums: np.ndarray, last: np.ndarray) -> None:
    name = ids.names[ids.codes[-1]]
    if schemas.plain(name) in _TOTALS and np.allclose(sums, last, 0.01):
        raise InputError(f"{table.where(len(ids) - 1)}: {name!r} adds up the other rows. Remove it.")
