"""How long it takes to read a large table of ratings, beside DuckDB alone and beside another checkout.

python -m benchmarks.reading [--rows 30000000] [--beside CHECKOUT] [FORM ...]

The tables are generated, with a user for every 30 rows and 50,000 items. Each reading has a process of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.markdown import print_table

_TIME = "1500000000 + hash(i + 3) % 200000000"
# The further columns of each form, and how it is written.
FORMS = {
    "csv": ("", "FORMAT csv"),
    "quoted": ("", "FORMAT csv, FORCE_QUOTE *"),
    "times": (f", {_TIME} AS time", "FORMAT csv"),
    "dates": (f", make_timestamp(1000000 * ({_TIME})::BIGINT) AS time", "FORMAT csv"),
    "written-dates": (
        f", strftime(make_timestamp(1000000 * ({_TIME})::BIGINT), '%d/%m/%Y %H:%M') AS time",
        "FORMAT csv",
    ),
    "parquet": ("", "FORMAT parquet"),
}
_MEASURED = """
import json, resource, sys, time
{}
start = time.perf_counter(), time.process_time()
{}
taken = time.perf_counter() - start[0], time.process_time() - start[1]
print("\\n", json.dumps([*taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6]))
"""
# DuckDB alone only loads the text. It checks nothing, and neither numbers the ids nor merges repeats.
_LOADING = "import duckdb", "duckdb.execute(f\"CREATE TABLE rows AS FROM '{sys.argv[1]}'\")"


def measure(checkout, imports, statement, table):
    folders = os.pathsep.join(str(checkout / name) for name in ("", "common", "server", "client"))
    command = [sys.executable, "-c", _MEASURED.format(imports, statement), table]
    said = subprocess.check_output(command, cwd=checkout, env=os.environ | {"PYTHONPATH": folders})
    return json.loads(said.splitlines()[-1])


def read_with(checkout, table):
    moved = (checkout / "common/fedsocial_common/data/tables").is_dir()
    imports = f"from fedsocial_common{'.data' * moved} import tables"
    return measure(checkout, imports, "tables.read_interactions(sys.argv[1], rated=True)", table)


def lines(forms, rows, beside):
    checkouts = [Path(__file__).parents[1], *([beside.absolute()] if beside else [])]
    yield ["form", "DuckDB alone", "fedsocial", "the other checkout"][: 2 + len(checkouts)]
    for form in forms:
        more, written = FORMS[form]
        with tempfile.TemporaryDirectory() as folder:
            table = Path(folder, "ratings.parquet" if form == "parquet" else "ratings.csv")
            duckdb.execute(f"""COPY (
                SELECT 'user-' || hash(i) % {rows // 30 + 1} AS user, 'item-' || hash(i + 1) % 50000 AS item,
                    (hash(i + 2) % 5 + 1)::DOUBLE AS rating {more}
                FROM range({rows}) AS numbers(i)) TO '{table}' ({written})""")
            figures = [measure(checkouts[0], *_LOADING, table), *(read_with(each, table) for each in checkouts)]
        yield [form, *(f"{wall:.0f} s, {cpu:.0f} s of CPU, {peak:.1f} GB" for wall, cpu, peak in figures)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("forms", nargs="*", metavar="FORM", help=f"{', '.join(FORMS)} (default: all)")
    parser.add_argument("--rows", type=int, default=30_000_000)
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="another version's source")
    arguments = parser.parse_args()
    print_table(lines(arguments.forms or FORMS, arguments.rows, arguments.beside))


if __name__ == "__main__":
    main()
