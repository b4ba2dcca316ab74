"""Tables as the docs hold them."""

import argparse
from pathlib import Path


def print_table(rows):
    """The first row is the header. Each row is printed as soon as it is known."""
    for number, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if not number:
            print("|---" * len(row) + "|")
    print()


def duration(seconds):
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.{1 if seconds < 0.1 else 0}f} ms"


def chosen_tables(description, tables, parts=None):
    """The folder of splits and the tables that the command line names. The first table is the default.

    `parts` may be named too, but `all` leaves them out, since the tables hold them.
    """
    known = tables | (parts or {})
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("splits", type=Path, metavar="SPLITS")
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"{', '.join(known)}, or all (default: the first)")
    arguments = parser.parse_args()
    names = list(tables) if arguments.tables == ["all"] else arguments.tables or list(tables)[:1]
    if unknown := set(names) - set(known):
        parser.error(f"there is no table {unknown.pop()}")
    return arguments.splits, [known[name] for name in names]
