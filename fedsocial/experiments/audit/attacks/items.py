"""The attack `items`: which `count` items a user has."""

from collections.abc import Sequence

import numpy as np

from fedsocial.experiments.audit.evidence import Attack, Findings, Summed, Uploaded
from fedsocial.experiments.audit.sums import View
from fedsocial.experiments.audit.targets import Knowledge
from fedsocial.experiments.audit.uploads import Upload
from fedsocial_client.data.rows import Floats
from fedsocial_common.data.ids import Positions
from fedsocial_common.tasks.items import COUNTS


def on_uploads(record: Uploaded, findings: Findings) -> None:
    for target, own in zip(record.targets, record.uploads, strict=True):
        for variant, guess in (("one round", from_one_upload), ("rounds intersected", from_all_uploads)):
            findings.mark_set(variant, guess(own, len(target.items), record.knowledge), target.items)


def on_sums(record: Summed, findings: Findings) -> None:
    for target, views in zip(record.targets, record.views, strict=True):
        for variant, view in views.items():
            findings.mark_set(variant, from_sums(view, len(target.items), record.knowledge), target.items)


ATTACK = Attack("Which items a user has", "F1", on_uploads, on_sums)


def from_one_upload(uploads: Sequence[Upload], count: int, knowledge: Knowledge) -> Positions:
    """A pseudo-item is seldom a popular one, and its gradient is small, since its label is the user's prediction."""
    if not uploads:
        return _best(knowledge.raters, count)
    last = uploads[-1]
    return last.items[_best(knowledge.raters[last.items] * np.linalg.norm(last.gradients, axis=1), count)]


def from_all_uploads(uploads: Sequence[Upload], count: int, knowledge: Knowledge) -> Positions:
    """Pseudo-items are drawn anew in each round, and the real ones come every time."""
    if len(uploads) < 2:
        return from_one_upload(uploads, count, knowledge)
    items, times = np.unique(np.concatenate([upload.items for upload in uploads]), return_counts=True)
    return np.asarray(items[times == len(uploads)])


def from_sums(view: View, count: int, knowledge: Knowledge) -> Positions:
    """The user adds 1/√count to the count of each of their items. Bayes' rule ranks the items by that."""
    release = view.sums[COUNTS]
    seen, expected = release.table[:, 0], knowledge.raters * view.crowd / knowledge.users
    share, noise = count**-0.5, release.noise
    if view.crowd:
        lone = _log_one_other(seen - share, expected, noise, knowledge)
        with_user = np.logaddexp(lone, _log_none_or_more(seen - share, expected, noise, knowledge))
        # Another user with as many items adds the same as the target would.
        double = lone + np.log(expected * knowledge.sizes[count])
        otherwise = (explain(seen, expected, noise, knowledge) for explain in (_log_one_other, _log_none_or_more))
        ratio = with_user - np.logaddexp.reduce([double, *otherwise])
    else:
        ratio = share * (seen - share / 2) / noise**2
    prior_odds = np.expm1(np.minimum(count * knowledge.raters / knowledge.raters.sum(), 5))
    return _best(np.log(prior_odds) + ratio, count)


def _log_one_other(rest: Floats, expected: Floats, noise: float, knowledge: Knowledge) -> Floats:
    """How likely it is that just one of the crowd has an item, which `expected` of them should, and adds `rest`.

    An exact sum makes this sharp, and so picks out the rows that the target touched alone or with one other.
    """
    size = np.round(np.clip(rest, (len(knowledge.sizes) - 1) ** -0.5, 1) ** -2).astype(np.int64)
    return np.log(expected * knowledge.sizes[size]) - expected + _log_normal(rest - size**-0.5, noise**2)


def _log_none_or_more(rest: Floats, expected: Floats, noise: float, knowledge: Knowledge) -> Floats:
    some = -np.expm1(-expected)
    mean, variance = (expected / some * knowledge.share_moment(power) for power in (1, 2))
    more = np.log(some) + _log_normal(rest - mean, variance + noise**2)
    return np.logaddexp(-expected + _log_normal(rest, noise**2), more)


def _log_normal(offset: Floats, variance: Floats | float) -> Floats:
    return -(offset**2 / variance + np.log(variance)) / 2


def _best(scores: Floats, count: int) -> Positions:
    return np.argsort(-scores, kind="stable")[:count]
