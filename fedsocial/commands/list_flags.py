"""Flags that the commands which answer from a finished run have in common."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedsocial.serving.filters import ItemFilter
    from fedsocial.serving.finished_run import FinishedRun


def add_page(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("-k", type=int, default=20, metavar="N", help=f"how many {what} (default: 20)")
    parser.add_argument("--offset", type=int, default=0, metavar="N", help="places to skip, for a later page")


def add_items(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", type=Path, metavar="FILE", help="only these items, one on each line")
    parser.add_argument("--exclude", type=Path, metavar="FILE", help="none of these items")
    parser.add_argument(
        "--feature",
        action="append",
        default=[],
        metavar="WORD",
        help="only items with it, as in genres=Drama; may be repeated",
    )
    add_item_names(parser)


def add_item_names(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--item-names", type=Path, metavar="FILE", help="a table of item and name, to show the names")


def add_marks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--marks",
        action=argparse.BooleanOptionalAction,
        help="always or never add the columns that mark a guess (default: if there is a guess)",
    )


def items_of(arguments: argparse.Namespace, run: "FinishedRun") -> tuple["ItemFilter", dict[str, str] | None]:
    """Which items may be listed, and their names."""
    from fedsocial.inputs import require_one_pipe
    from fedsocial.serving.filters import ItemFilter, read_items
    from fedsocial_common.data.tables import read_item_names

    require_one_pipe({"--only": arguments.only, "--exclude": arguments.exclude, "--item-names": arguments.item_names})
    only, exclude = (file and read_items(file, run.population) for file in (arguments.only, arguments.exclude))
    titles = arguments.item_names and read_item_names(arguments.item_names)
    return ItemFilter(only, exclude or (), tuple(arguments.feature)), titles
