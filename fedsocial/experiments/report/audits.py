"""An audit: the attacks against chance, and the empirical ε against the claimed one."""

import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from fedsocial.experiments.report.content import Picture, Section, Table
from fedsocial.experiments.report.plotting import GREY, INK, WIDTH, as_svg, colour, legend_below
from fedsocial_common.store import storage

Row = dict[str, Any]

ATTACKS_FILE, DETAILS_FILE = "audit.json", "epsilon.json"
_MODES = ("private", "secure", "paper")


def read_audit(folder: Path) -> tuple[list[Row], Row]:
    return json.loads((folder / ATTACKS_FILE).read_bytes()), storage.read_json(folder / DETAILS_FILE)


def audit_section(folder: Path) -> Section:
    rows, details = read_audit(folder)
    canaries = details["canaries"]
    paragraphs = [
        "Each attack works on what the server received. Chance is the same attack's score against a run that the "
        "target users were left out of, so only what lies above chance was learnt from them."
    ]
    caption = "Each attack's strongest variant in each mode. A bar that passes its mark for chance is a leak."
    pictures = [Picture("attacks", caption, _draw_attacks(rows, canaries and canaries["membership_limit"]))]
    if canaries:
        paragraphs.append(verdict(canaries))
        caption = "The ε that canary users prove was spent, beside the ε that is claimed. The true ε lies between them."
        pictures.append(Picture("empirical-epsilon", caption, _draw_epsilon(canaries)))
    table = Table(
        "Every variant. The strongest has its 95% interval over the trials.",
        ["attack", "mode", "variant", "measure", "score", "chance", "above chance"],
        [_cells(row, variant) for row in rows for variant in row["variants"]],
        keys=4,
    )
    recipes = {"settings": details["settings"], "versions that ran it": details["versions"]}
    return Section(f"Audit: {folder.resolve().name}", paragraphs, pictures, [table], recipes, details["command"])


def verdict(canaries: Row) -> str:
    found = (
        f"{canaries['trials']:,} canary users show with {canaries['confidence']:.0%} confidence that ε is at least "
        f"{canaries['lower_bound']:.2f} if the noise is Gaussian, and {canaries['plain_lower_bound']:.2f} whatever "
        f"its shape. The claim is ε = {canaries['claimed']:.2f} at δ = {canaries['delta']:g}"
    )
    refuted = max(canaries["lower_bound"], canaries["plain_lower_bound"]) > canaries["claimed"]
    return found + (", WHICH THIS REFUTES." if refuted else ", which agrees with that.")


def _cells(row: Row, variant: Row) -> list[str]:
    score, chance = variant["score"], variant["chance"]
    margin = f" ± {row['margin']:.3f}" if variant["variant"] == row["variant"] and row["margin"] is not None else ""
    words = [row["attack"], row["mode"], variant["variant"], row["measure"]]
    return [*words, f"{score:.3f}", f"{chance:.3f}", f"{score - chance:+.3f}{margin}"]


@as_svg
def _draw_attacks(rows: list[Row], membership_limit: float | None) -> Figure:
    attacks = list(dict.fromkeys(row["attack"] for row in rows))
    lines = -(-len(attacks) // 2)
    figure, entries = Figure((WIDTH, 1.65 * lines), layout=ConstrainedLayoutEngine(wspace=0.1, hspace=0.1)), {}
    for number, attack in enumerate(attacks, 1):
        axes = figure.add_subplot(lines, 2, number)
        own = sorted((row for row in rows if row["attack"] == attack), key=lambda row: _MODES.index(row["mode"]))
        for place, row in enumerate(own):
            axes.barh(place, row["score"], 0.56, color=colour(_MODES.index(row["mode"])), alpha=0.85)
            [entries["chance"]] = axes.plot([row["chance"]] * 2, [place - 0.4, place + 0.4], color=INK, clip_on=False)
            axes.text(1.04, place, f"{row['score']:.2f}", va="center", fontsize=8)
            if (attack, row["mode"]) == ("membership", "private") and membership_limit is not None:
                [entries["the most that ρ allows"]] = axes.plot(
                    [membership_limit] * 2, [place - 0.4, place + 0.4], color=INK, linestyle=(0, (1, 1))
                )
        question, measure = own[0]["question"], own[0]["measure"]
        axes.set_title(question, loc="left")
        axes.set_yticks(range(len(own)), [row["mode"] for row in own])
        axes.set(xlim=(0, 1), ylim=(len(own) - 0.5, -0.5), xlabel=measure, xticks=[0, 0.25, 0.5, 0.75, 1])
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
    legend_below(figure, [(line, name) for name, line in entries.items()])
    return figure


@as_svg
def _draw_epsilon(bound: Row) -> Figure:
    figure = Figure((WIDTH, 1.5))
    axes = figure.subplots()
    names = ["claimed", "measured, for Gaussian noise", "measured, for any noise"]
    values, fills = [bound["claimed"], bound["lower_bound"], bound["plain_lower_bound"]], [GREY, colour(0), colour(5)]
    axes.bar_label(axes.barh(names, values, 0.6, color=fills), fmt="{:.2f}", padding=3, fontsize=8)
    across = f"ε at δ = {bound['delta']:g} (measured: {bound['confidence']:.0%} lower bounds)"
    axes.set(xlim=(0, 1.12 * max(values) or 1), ylim=(2.55, -0.55), xlabel=across)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return figure
