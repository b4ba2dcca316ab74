"""Accounting, noise, masks and clipping, each against something that we didn't write."""

import dp_accounting
import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from fedsocial_common.privacy import noise
from fedsocial_common.privacy.accounting import cost_of, epsilon_of, noise_for, rho_of
from fedsocial_common.privacy.clipping import UNIT, Contributions, Layout, bounded_sum
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.privacy.release import Total, release

NAMES = ["a", "b", "c", "d"]


@pytest.mark.parametrize("delta", [1e-3, 1e-5, 1e-9])
@pytest.mark.parametrize("epsilon", [0.1, 1, 4, 8, 40])
def test_epsilon_agrees_with_dp_accounting(epsilon, delta):
    releases, rho = 25, rho_of(epsilon=epsilon, delta=delta)
    multiplier = noise_for(rho=rho / releases)
    event = dp_accounting.SelfComposedDpEvent(dp_accounting.GaussianDpEvent(multiplier), releases)
    renyi = dp_accounting.rdp.RdpAccountant(1 + np.geomspace(0.02, 5000, 600)).compose(event).get_epsilon(delta)
    assert epsilon_of(rho=releases * cost_of(noise=multiplier), delta=delta) == pytest.approx(epsilon)
    assert renyi == pytest.approx(epsilon, rel=1e-3)
    assert dp_accounting.gaussian_mechanism.get_epsilon_gaussian(multiplier / releases**0.5, delta) <= epsilon


@pytest.mark.parametrize("deviation", [4.0, 6.5])
def test_small_noise_has_the_discrete_gaussians_probabilities(deviation):
    draws, values = noise.discrete_gaussian(deviation, 400_000, noise.generator((1,))), np.arange(-15, 16)
    seen, chances = (draws[:, None] == values).sum(axis=0), np.exp(-(values**2) / (2 * deviation**2))
    assert stats.chisquare(seen, chances * seen.sum() / chances.sum()).pvalue > 1e-3


@pytest.mark.parametrize("asked", [5.0, 1e3, 1e6, 3e8, 1e9])
def test_large_noise_is_normal_down_to_its_last_bits(asked):
    """Up to the most that a server may ask for, which costs next to nothing."""
    draws = noise.discrete_gaussian(asked * UNIT, 200_000, noise.generator((2,)))
    assert stats.kstest(draws / (asked * UNIT), "norm").pvalue > 1e-3
    assert stats.chisquare(np.bincount(draws % 256)).pvalue > 1e-3


@pytest.mark.parametrize(("group", "colluders"), [(1, 1), (2, 1), (4, 1), (4, 2), (3, 5)])
def test_the_clients_who_are_not_colluding_add_the_stated_variance(group, colluders):
    layout, share = Layout(dense=50_000), noise.share_of(3.0 * UNIT, group=group, colluders=colluders)
    honest = range(max(group - colluders, 1))
    words = sum(release([], layout, deviation=share, source=noise.generator((k,)), mask=None).words for k in honest)
    assert Total.of(words, layout, 3.0).dense.std() == pytest.approx(3.0, rel=0.015)


def test_unseeded_noise_never_repeats():
    first, second = (noise.discrete_gaussian(1e6, 8, noise.generator()) for _ in range(2))
    assert not np.array_equal(first, second)


def test_unseeded_noise_comes_from_aes_with_the_whole_secret_key(monkeypatch):
    monkeypatch.setattr(noise.secrets, "randbits", lambda bits: 2**bits - 12345)
    aes = Cipher(algorithms.AES((2**128 - 12345).to_bytes(16, "little")), modes.ECB()).encryptor()
    counters = b"".join(number.to_bytes(16, "little") for number in range(100))
    assert noise.generator().bit_generator.random_raw(200).tobytes() == aes.update(counters)


def test_masks_cancel_only_when_all_were_told_the_same():
    keyrings = Keyring.for_simulation(NAMES)
    masks = [keyrings[name].mask(1000, NAMES, b"request") for name in NAMES]
    assert not sum(masks).any()
    assert sum(masks[1:]).all()
    assert (sum(masks[1:]) + keyrings["a"].mask(1000, NAMES, b"another request")).all()
    assert (sum(masks[1:]) + keyrings["a"].mask(1000, NAMES[:3], b"request")).all()


def test_one_masked_upload_looks_uniform():
    mask = Keyring.for_simulation(NAMES)["b"].mask(20_000, NAMES, b"request")
    ones = Contributions.only_dense(np.ones((1, 20_000)))
    words = release([ones], Layout(20_000), deviation=None, source=noise.generator(), mask=mask).words
    for column in words.view(np.uint8).reshape(-1, 8).T:
        assert stats.chisquare(np.bincount(column, minlength=256)).pvalue > 1e-9


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    arrays(np.float32, (1, 3), elements=st.floats(width=32)),
    arrays(np.float32, (6, 2), elements=st.floats(width=32)),
    arrays(np.int64, 6, elements=st.integers(0, 3)),
)
def test_no_values_at_all_move_the_sum_past_the_bound(dense, values, row):
    """Zero, huge, infinite and NaN values among them, and rows that repeat."""
    total = bounded_sum([Contributions(dense, np.zeros(6, np.int64), row, values)], Layout(3, 4, 2), clip=True)
    assert sum(int(word) ** 2 for word in total) <= UNIT**2
    if not (np.isfinite(dense).all() and np.isfinite(values).all()):
        assert not total.any()
