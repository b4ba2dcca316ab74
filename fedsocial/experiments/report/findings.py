"""What runs mean for their users, in sentences that need no background."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from scipy.special import ndtr

from fedsocial_common.phrases import counted
from fedsocial_common.summary import Summary, is_claimed, little_gain, own_models, verdict

Runs = Mapping[str, Summary]  # by name

_MOST_NAMED = 4
_SEEN = {
    "private": "The server saw only sums over many users, with random noise that the sites had added. It can learn "
    "what holds for many people, such as which items are popular. What it can learn about any one of them is bounded "
    "by ε, tightly at an ε of 1, and hardly at all past 20.",
    "secure": "The server saw exact sums over many users. That hides a person only among others whom it doesn't know: "
    "with everyone else's data it can work out all of that person's, and a rare item can show without that.",
    "paper": "The server saw each user's own update, under their id and with their friends' ids. It can work out "
    "nearly all of their items, ratings and friends.",
    "trusted": "The server saw exact sums and added the noise itself, so it can learn as much as under secure. The "
    "guarantee holds only against those who see the finished model.",
    "claimed": "The server saw sums through a mechanism from outside fedsocial. Its ε is that mechanism's own claim, "
    "which was taken on trust, and bounds what the server can learn only if it is right.",
    "unaccounted": "The server saw sums through a mechanism that states no cost, so nothing bounds what it can learn.",
}


def learnt(runs: Runs) -> list[str]:
    seen = _grouped(runs, lambda run: _SEEN[_kind(run)])
    return [*seen, *_grouped(runs, _guess)] if len(runs) <= _MOST_NAMED else seen


def spent(runs: Runs) -> list[str]:
    def sentence(run: Summary) -> str:
        privacy = run["privacy"]
        if privacy["epsilon"] is None:
            return "There is no ε: nothing limits what was given away, which is worse than any figure."
        return f"Each user who took part spent ε = {privacy['epsilon']:.2f} at δ = {privacy['delta']:g}."

    adding = ["Runs on the same people add up, and deleting a person later gives nothing back."]
    return _grouped(runs, sentence) + adding * any(run["privacy"]["epsilon"] for run in runs.values())


def not_covered(summary: Summary, settings: Mapping[str, Any]) -> list[str]:
    """`settings` has the party's `role` too."""
    simulated = settings["role"] not in ("server", "client")
    applying = {
        "This is a simulation: one machine held everyone's data, and no ledger records what it spent.": simulated,
        "A site sees its own users' data, and its run folder holds that data. The accuracy in this report was "
        "measured on it without noise.": "test" in summary,
        "The server also sees which sites take part, and roughly how large each one is.": not simulated,
        "A seed fixed the noise, so whoever knows the seed can take the noise off.": simulated
        and settings.get("seed") is not None,
        "Users who name each other as friends across sites had a summary of their tastes sent to each other's sites, "
        "without noise.": settings.get("share_with_friends"),
    }
    # A summary of 0.1.0 doesn't say what was derived.
    unknown = ["If no --catalogue was given, the list of items came from the users' data, which ε doesn't cover."]
    derived = about_derived(summary["derived"]) if "derived" in summary else unknown * simulated
    return [*derived, *(sentence for sentence, applies in applying.items() if applies)]


def about_derived(names: Sequence[str]) -> list[str]:
    words = " and the ".join(name.replace("_", " ") for name in names)
    caveat = (
        f"The {words} came from the users' data without noise, which ε doesn't cover: an entry that only one person "
        "has shows that they are there. For real use, give public ones."
    )
    return [caveat] if names else []


def gained(runs: Runs) -> list[str]:
    def sentences(run: Summary) -> str:
        if not run.get("test"):
            return "A server learns no accuracy. Each site's own report says whether it gained."
        sizes, users = run.get("by_size", []), run.get("by_activity", [])
        return " ".join(
            [
                verdict(run),
                *_ends(sizes, "On the {end} sites ({fewest_users:,} to {most_users:,} users)", "smallest", "largest"),
                *_ends(users, "For the {end} active users ({fewest_rows:,} to {most_rows:,} rows)", "least", "most"),
                *own_models(run),
                *little_gain(run),
            ]
        )

    bare = [name for name, run in runs.items() if unprotected(run)]
    warning = f"The accuracy of {listed(bare)} comes with no guarantee against the server, unlike that of the others."
    return _grouped(runs, sentences) + [warning] * (0 < len(bare) < len(runs))


def unprotected(run: Summary) -> bool:
    return _kind(run) not in ("private", "claimed")


def epsilon_cell(run: Summary) -> str:
    if (epsilon := run["privacy"]["epsilon"]) is None:
        return "no guarantee"
    return f"{epsilon:.2f}" + ", as claimed" * is_claimed(run["privacy"]) + ", server trusted" * unprotected(run)


def cut_off(runs: Iterable[Summary]) -> int | str:
    cut_offs = {run.get("k", 20) for run in runs}
    return cut_offs.pop() if len(cut_offs) == 1 else "k"


def listed(names: Sequence[str]) -> str:
    more = f" and {counted(len(names) - _MOST_NAMED, 'other')}" if len(names) > _MOST_NAMED else ""
    return ", ".join(f"“{name}”" for name in names[:_MOST_NAMED]) + more


def _kind(run: Summary) -> str:
    privacy = run["privacy"]
    if privacy["mode"] != "private":
        return str(privacy["mode"])
    if privacy.get("trusts_server"):
        return "trusted"
    return "unaccounted" if privacy["epsilon"] is None else "claimed" if is_claimed(privacy) else "private"


def _guess(run: Summary) -> str:
    """Between two Gaussians that lie √(2ρ) deviations apart, the best guess is right with the chance Φ(√(ρ/2))."""
    privacy = run["privacy"]
    if unprotected(run) or is_claimed(privacy):
        return ""
    return (
        "Even with everyone's data in hand, it would guess whether one person took part correctly at most "
        f"{ndtr((privacy['rho'] / 2) ** 0.5):.0%} of the time, where tossing a coin gives 50%."
    )


def _ends(groups: Sequence[dict[str, Any]], whom: str, first: str, last: str) -> list[str]:
    ends = {first: groups[0], last: groups[-1]} if len(groups) > 1 else {}
    return [
        f"{whom.format(end=end, **group)} the gain was {group['gain']:+.1%}."
        for end, group in ends.items()
        if group["gain"] is not None
    ]


def _grouped(runs: Runs, sentence: Callable[[Summary], str]) -> list[str]:
    """Each distinct sentence, after the names of its runs unless it holds for all."""
    names: dict[str, list[str]] = {}
    for name, run in runs.items():
        names.setdefault(sentence(run), []).append(name)
    return [said if len(names) == 1 else f"{listed(own)}: {said}" for said, own in names.items() if said]
