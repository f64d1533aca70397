import itertools

import numpy as np
import pytest

from pll_jax import InputError, mcc
from pll_jax.data.sources.factors import factor_data
from pll_jax.metrics.identifiability import conditions

RNG = np.random.default_rng(0)
FACTORS = RNG.normal(size=(200, 3))


def test_mcc_ignores_order_scale_shift_and_spare_codes():
    codes = np.c_[np.ones(200), FACTORS[:, [2, 0, 1]] * [-2, 1e-6, 7] + 5]
    assert mcc(FACTORS, codes) == pytest.approx(1)
    assert mcc(FACTORS, np.full((200, 3), 0.1)) == 0


@pytest.mark.parametrize("seed", range(5))
def test_mcc_is_that_of_the_best_of_all_matchings(seed):
    codes = FACTORS @ np.random.default_rng(seed).normal(size=(3, 4))
    table = np.abs(np.corrcoef(FACTORS.T, codes.T)[:3, 3:])
    best = max(table[range(3), order].mean() for order in itertools.permutations(range(4), 3))
    assert mcc(FACTORS, codes) == pytest.approx(best)


def test_the_affine_score_forgives_a_rotation_but_not_noise():
    rotated = FACTORS @ np.linalg.qr(RNG.normal(size=(3, 3)))[0] + 4
    assert mcc(FACTORS, rotated) < 0.95
    assert mcc(FACTORS, rotated, affine=True) == pytest.approx(1)
    # Scored on the rows that it was fitted on, so many codes would reach 0.9.
    assert mcc(FACTORS, RNG.normal(size=(200, 80)), affine=True) < 0.3


@pytest.mark.parametrize("codes", [FACTORS[:, :2], FACTORS[1:], FACTORS[:, 0], FACTORS * np.nan])
def test_mcc_refuses_codes_that_do_not_fit(codes):
    with pytest.raises(InputError, match="codes"):
        mcc(FACTORS, codes)


def test_conditions_on_worked_values():
    log_vars = np.array([[0, 0, 0], [1, 1, 2], [0, 0.3, 1]])
    met = conditions(log_vars, [np.eye(3, 4), np.eye(4)], log_vars / 3)
    assert met["untrained_ratio_gap"] == pytest.approx(0.1)
    assert not conditions(log_vars, [], log_vars / 1.5)["distinct_variance_ratios"]
    assert met["smallest_ratio_gap"] == pytest.approx(0.3)
    assert (met["distinct_variance_ratios"], met["injective_decoder"]) == (True, True)
    for kernels in ([np.eye(3, 2), np.eye(2, 9)], [np.ones((3, 9))]):
        unmet = conditions(log_vars[:2], kernels, 0 * log_vars)
        assert (unmet["distinct_variance_ratios"], unmet["injective_decoder"]) == (False, False)


def test_the_synthetic_data_is_an_invertible_function_of_its_factors():
    dataset, factors = factor_data(factors=3, rows=3000, q=0.5, seed=1)
    assert dataset.features.shape == (3000, 36)
    assert dataset.mean_candidates == pytest.approx(5.5, abs=0.1)
    inputs = np.c_[dataset.test.features, np.ones(300)]
    assert mcc(factors, inputs @ np.linalg.lstsq(inputs, factors)[0]) > 0.99
