"""A whole round's clipped sum, against the speed benchmark's peers: a loop from the equations, and Opacus."""

import pytest

from tests.support import small_ratings

pytest.importorskip("opacus")

from benchmarks.speed import in_a_loop, in_opacus
from benchmarks.speed.rounds import Case


def test_the_clipped_sum_is_that_of_a_loop_and_of_opacus_in_every_mode(monkeypatch):
    for peer in (in_a_loop, in_opacus):
        monkeypatch.setattr(peer, "timed", lambda work, **_: (1, work()))
    case = Case("generated", small_ratings(users=60))
    work = case.workload()
    results = in_opacus.measure(work) | {"loop": in_a_loop.measure(work)}
    assert len(results) == 6
    for name, result in results.items():
        case.checked(name, *result)
    work.users.pop()
    with pytest.raises(AssertionError, match="another sum"):
        case.checked("a loop that misses a user", *in_a_loop.measure(work))
