"""The look that all figures share: one column of a paper wide, and legible in grey and to the colour-blind."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib.style
from matplotlib.figure import Figure

P = ParamSpec("P")

WIDTH = 5.5  # inches
INK, GREY = "#222222", "#6b6b6b"
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#999933")  # Okabe–Ito, Tol
_MARKERS = "osD^vPX"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a folder's name is a $
    "svg.fonttype": "none",  # text stays text, in any script, and can be edited
    "svg.hashsalt": "fedsocial",  # the same figure gives the same file
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.5,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "figure.constrained_layout.use": True,
}


def as_svg(draw: Callable[P, Figure]) -> Callable[P, bytes]:
    """Draw in this style, whatever the user's own settings of matplotlib are, and leave those as they were."""

    @wraps(draw)
    def drawn(*args: P.args, **keywords: P.kwargs) -> bytes:
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            svg = io.BytesIO()
            metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            draw(*args, **keywords).savefig(svg, format="svg", metadata=metadata)
            return svg.getvalue()

    return drawn


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def label(text: str, longest: int = 40) -> str:
    """Users' text, short enough to leave room for the plot, and without the characters that XML forbids."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= longest else f"{text[: longest // 3]}…{text[longest // 3 + 1 - longest :]}"


def legend_below(figure: Figure, entries: list[tuple[Any, str]]) -> None:
    """The figure grows by the legend's height, so that a long one doesn't squeeze the plot."""
    handles, labels = [handle for handle, _ in entries], [label(text) for _, text in entries]
    columns = max(1, min(len(labels), 88 // (max(map(len, labels)) + 8)))
    figure.set_figheight(figure.get_figheight() + 0.18 * -(-len(labels) // columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)
