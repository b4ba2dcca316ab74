"""An audit: the attacks against chance, and the empirical ε against the claimed one."""

import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from fedsocial.experiments.report.content import NOTHING, Findings, Picture, Section, Table
from fedsocial.experiments.report.findings import about_derived
from fedsocial.experiments.report.plotting import GREY, INK, WIDTH, as_svg, colour, legend_below
from fedsocial_common.store import storage

Row = dict[str, Any]

ATTACKS_FILE, DETAILS_FILE = "audit.json", "epsilon.json"
_MODES = ("private", "secure", "paper")
_LEAK, _NONE, _UNKNOWN = "leak", "no leak shown", "too few trials"
_FOUND = {
    _LEAK: "attacks on what the server received did better than chance at telling",
    _NONE: "attacks did no better than chance, within their 95% intervals, at telling",
    _UNKNOWN: "one trial gives no interval, so these scores may pass chance by luck",
}
_FRIENDS_UNTESTED = (
    "Friendships weren't attacked, since this run's gradients have no item rows that would name a friend. Under "
    "private no link enters any sum. Under secure, links do move the sums, and nothing is known to protect them."
)


def read_audit(folder: Path) -> tuple[list[Row], Row]:
    return json.loads((folder / ATTACKS_FILE).read_bytes()), storage.read_json(folder / DETAILS_FILE)


def audit_section(folder: Path) -> Section:
    rows, details = read_audit(folder)
    canaries = details["canaries"]
    paragraphs = [
        "Each attack works on what the server received. Chance is the same attack's score against a run that the "
        "target users were left out of, so only what lies above chance was learnt from them."
    ]
    caption = (
        "Each attack's strongest variant in each mode. A bar is a leak only if its whole 95% interval lies past chance."
    )
    pictures = [Picture("attacks", caption, _draw_attacks(rows, canaries and canaries["membership_limit"]))]
    if canaries:
        paragraphs.append(verdict(canaries))
        caption = "The ε that canary users prove was spent, beside the ε that is claimed. The true ε lies between them."
        pictures.append(Picture("empirical-epsilon", caption, _draw_epsilon(canaries)))
    table = Table(
        "attacks",
        "Every variant. The strongest has its 95% interval over the trials.",
        ["attack", "mode", "variant", "measure", "score", "chance", "above chance", "finding"],
        [_cells(row, variant) for row in rows for variant in row["variants"]],
        keys=4,
    )
    recipes = {"settings": details["settings"], "versions that ran it": details["versions"]}
    title, findings = f"Audit: {folder.resolve().name}", _findings(rows, details)
    return Section(title, findings, paragraphs, pictures, [table], recipes, details["command"])


def finding(row: Row) -> str:
    """A score can pass chance by luck, so only its interval tells."""
    if row["margin"] is None:
        return _UNKNOWN
    return _LEAK if row["score"] - row["chance"] > row["margin"] else _NONE


def _findings(rows: list[Row], details: Row) -> Findings:
    learnt, canaries, settings = [], details["canaries"], details["settings"]
    for mode in dict.fromkeys(row["mode"] for row in rows):
        for kind, words in _FOUND.items():
            if found := [_scored(row) for row in rows if (row["mode"], finding(row)) == (mode, kind)]:
                learnt.append(f"Under {mode}, {words}: {'; '.join(found)}.")
    not_covered = [
        "An attack that fails shows only that this attack fails. The guarantee of private rests on its noise."
    ]
    if details.get("has_links") and not any(row["attack"] == "friends" and row["mode"] != "paper" for row in rows):
        not_covered += [_FRIENDS_UNTESTED] * (set(settings["privacy"]) != {"paper"})
    if details.get("trusts_server"):
        not_covered.append(
            "This mechanism's server sees exact sums, as under secure. The attacks saw what it publishes."
        )
    spent = [verdict(canaries)] if canaries else []
    return Findings(learnt, spent, [*not_covered, *about_derived(details.get("derived", ()))])


def _scored(row: Row) -> str:
    knowing = ", knowing everyone else's data" * (row["variant"] == "everyone else known")
    return f"{row['question'].lower()} ({row['measure']} {row['score']:.2f}, chance {row['chance']:.2f}{knowing})"


def verdict(canaries: Row) -> str:
    found = (
        f"{canaries['trials']:,} canary users show with {canaries['confidence']:.0%} confidence that ε is at least "
        f"{canaries['lower_bound']:.2f} if the noise is Gaussian, and {canaries['plain_lower_bound']:.2f} whatever "
        f"its shape. "
    )
    if canaries["claimed"] is None:
        return found + "The mechanism claims no ε."
    found += f"The claim is ε = {canaries['claimed']:.2f} at δ = {canaries['delta']:g}"
    refuted = max(canaries["lower_bound"], canaries["plain_lower_bound"]) > canaries["claimed"]
    return found + (", WHICH THIS REFUTES." if refuted else ", which agrees with that.")


def _cells(row: Row, variant: Row) -> list[str]:
    score, chance = variant["score"], variant["chance"]
    strongest = variant["variant"] == row["variant"]
    margin = f" ± {row['margin']:.3f}" if strongest and row["margin"] is not None else ""
    words = [row["attack"], row["mode"], variant["variant"], row["measure"]]
    return [
        *words,
        f"{score:.3f}",
        f"{chance:.3f}",
        f"{score - chance:+.3f}{margin}",
        finding(row) if strongest else NOTHING,
    ]


@as_svg
def _draw_attacks(rows: list[Row], membership_limit: float | None) -> Figure:
    attacks = list(dict.fromkeys(row["attack"] for row in rows))
    lines = -(-len(attacks) // 2)
    figure, entries = Figure((WIDTH, 1.65 * lines), layout=ConstrainedLayoutEngine(wspace=0.1, hspace=0.1)), Row()
    for number, attack in enumerate(attacks, 1):
        axes = figure.add_subplot(lines, 2, number)
        own = sorted((row for row in rows if row["attack"] == attack), key=lambda row: _MODES.index(row["mode"]))
        for place, row in enumerate(own):
            axes.barh(place, row["score"], 0.56, color=colour(_MODES.index(row["mode"])), alpha=0.85)
            [entries["chance"]] = axes.plot([row["chance"]] * 2, [place - 0.4, place + 0.4], color=INK, clip_on=False)
            if row["margin"] is not None:
                entries["95% interval"] = axes.errorbar(row["score"], place, xerr=row["margin"], color=GREY, capsize=2)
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
    labels, values = ["no claim" if each is None else f"{each:.2f}" for each in values], [each or 0 for each in values]
    axes.bar_label(axes.barh(names, values, 0.6, color=fills), labels, padding=3, fontsize=8)
    across = f"ε at δ = {bound['delta']:g} (measured: {bound['confidence']:.0%} lower bounds)"
    axes.set(xlim=(0, 1.12 * max(values) or 1), ylim=(2.55, -0.55), xlabel=across)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return figure
