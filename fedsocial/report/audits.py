"""An audit: the attacks against chance, and the empirical ε against the claimed one."""

import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fedsocial.report.content import NOTHING, Picture, Section, Table
from fedsocial.report.plotting import GREY, INK, WIDTH, as_svg, colour, label, legend_below
from fedsocial_common import storage

Row = dict[str, Any]

_MODES = ("private", "secure", "paper")
_ATTACKS = {
    "items": ("Which items were rated", "F1"),
    "ratings": ("The ratings' values", "share recovered"),
    "friends": ("Who is linked to whom", "F1"),
    "membership": ("Whether a user took part", "AUC"),
}


def audit_section(folder: Path) -> Section:
    rows: list[Row] = json.loads((folder / "audit.json").read_bytes())
    bound = storage.read_json(folder / "epsilon.json") if (folder / "epsilon.json").exists() else {}
    paragraphs = [
        "Each attack works on exactly what the server received. Chance is the same attack's score against a run that "
        "the target users were left out of, so only what lies above chance was learnt from them."
    ]
    caption = "What the server can learn in each mode. A bar that passes its mark for chance is a leak."
    pictures = [Picture("attacks", caption, _draw_attacks(rows, bound.get("membership_limit")))] if rows else []
    if bound:
        paragraphs.append(_verdict(bound))
        caption = "The ε that canary users prove was spent, beside the ε that is claimed. The true ε lies between them."
        pictures.append(Picture("empirical-epsilon", caption, _draw_epsilon(bound)))
    table = Table(
        "Each attack's strongest variant.",
        ["attack", "mode", "variant", "measure", "score", "chance", "above chance"],
        [_cells(row) for row in rows],
        keys=4,
    )
    recipes = {"settings": bound["settings"]} if bound.get("settings") else {}
    return Section(f"Audit: {folder.resolve().name}", paragraphs, pictures, [table], recipes)


def _verdict(bound: Row) -> str:
    found = (
        f"In {bound['trials']:,} trials, canary users show with {bound['confidence']:.0%} confidence that ε is at "
        f"least {bound['lower_bound']:.2f}. The claim is ε = {bound['claimed']:.2f} at δ = {bound['delta']:g}"
    )
    return found + (", WHICH THIS REFUTES." if bound["lower_bound"] > bound["claimed"] else ", which agrees with that.")


def _cells(row: Row) -> list[str]:
    score, chance = row["score"], row["chance"]
    words = [row["attack"], row["mode"], row.get("variant") or NOTHING, _ATTACKS.get(row["attack"], ("", "score"))[1]]
    return [*words, f"{score:.3f}", f"{chance:.3f}", f"{score - chance:+.3f}"]


@as_svg
def _draw_attacks(rows: list[Row], membership_limit: float | None) -> Figure:
    attacks = list(dict.fromkeys(row["attack"] for row in rows))
    modes = list(dict.fromkeys([*_MODES, *(row["mode"] for row in rows)]))
    lines = -(-len(attacks) // 2)
    figure, entries = Figure((WIDTH, 1.55 * lines)), {}
    for number, attack in enumerate(attacks, 1):
        axes = figure.add_subplot(lines, 2, number)
        own = sorted((row for row in rows if row["attack"] == attack), key=lambda row: modes.index(row["mode"]))
        for place, row in enumerate(own):
            axes.barh(place, row["score"], 0.56, color=colour(modes.index(row["mode"])), alpha=0.85)
            [entries["chance"]] = axes.plot([row["chance"]] * 2, [place - 0.4, place + 0.4], color=INK, clip_on=False)
            axes.text(1.04, place, f"{row['score']:.2f}", va="center", fontsize=8)
            if (attack, row["mode"]) == ("membership", "private") and membership_limit is not None:
                [entries["the most that ρ allows"]] = axes.plot(
                    [membership_limit] * 2, [place - 0.4, place + 0.4], color=INK, linestyle=(0, (1, 1))
                )
        title, measure = _ATTACKS.get(attack, (attack, "score"))
        axes.set_title(label(title), loc="left")
        axes.set_yticks(range(len(own)), [label(row["mode"], 12) for row in own])
        axes.set(xlim=(0, 1), ylim=(len(own) - 0.5, -0.5), xlabel=measure, xticks=[0, 0.25, 0.5, 0.75, 1])
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
    legend_below(figure, [(Patch(color=GREY), "the attack's score"), *((line, name) for name, line in entries.items())])
    return figure


@as_svg
def _draw_epsilon(bound: Row) -> Figure:
    figure = Figure((WIDTH, 1.25))
    axes = figure.subplots()
    names = ["claimed (upper bound)", f"measured ({bound['confidence']:.0%} lower bound)"]
    values = [bound["claimed"], bound["lower_bound"]]
    axes.bar_label(axes.barh(names, values, 0.6, color=[GREY, colour(0)]), fmt="{:.2f}", padding=3, fontsize=8)
    axes.set(xlim=(0, 1.12 * max(values) or 1), ylim=(1.55, -0.55), xlabel=f"ε at δ = {bound['delta']:g}")
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return figure
