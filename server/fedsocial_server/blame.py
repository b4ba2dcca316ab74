"""Finds the clients that spoil a sum, by trying sums with other uploaders and keyholders."""

import itertools
from collections.abc import Callable, Collection, Sequence

# Whether the sum of these uploaders, opened by these keyholders, is sound. None if it couldn't be made.
Trial = Callable[[Sequence[str], Sequence[str]], bool | None]


def culprits(uploaders: Collection[str], keyholders: Sequence[str], sound: Trial) -> list[str]:
    """For a sum that was spoilt. It takes about H + 2 log₂ N trials for each culprit.

    Two keyholders can sum and open by themselves, so they are tried in pairs first. Then the sound ones open sums of
    fewer and fewer of the other clients.
    """
    pair = next((pair for pair in itertools.combinations(keyholders, 2) if sound(pair, pair)), None)
    if pair is None:
        return []
    bad = [name for name in keyholders if name not in pair and sound([pair[0], name], [pair[0], name]) is False]
    good = [name for name in keyholders if name not in bad]

    def search(suspects: list[str]) -> list[str]:
        if not suspects or sound([*pair, *suspects], good) is not False:
            return []
        half = len(suspects) // 2
        return search(suspects[:half]) + search(suspects[half:]) if half else suspects

    # If the keyholders fail together though not in pairs, every other client would look guilty.
    return bad + search(sorted(set(uploaders) - set(keyholders))) if sound(good, good) else bad
