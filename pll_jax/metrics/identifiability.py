"""How well latent codes recover known factors, and whether a model meets the theorem's terms."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from pll_jax._base.errors import InputError
from pll_jax._base.validation import as_numbers

# Log-ratios of variances that are closer than this count as equal: float32 cannot do much better.
_LEAST_GAP = 1e-4


def mcc(factors: Any, codes: Any, *, affine: bool = False) -> float:
    """The mean correlation coefficient: the mean absolute Pearson correlation of each true factor
    with its own code, under the best one-to-one matching.

    It is 1 when the codes are the factors up to order, scale and shift.

    Args:
        factors: The true factors, ``[n, M]``.
        codes: The recovered ones, ``[n, at least M]``. A constant column counts as uncorrelated.
        affine: Whether to score the best affine map of the codes instead, which is the weaker kind
            of identifiability. The map is fitted on half of the rows, and scored on the others.
    """
    if affine:
        factors, codes = _tables(factors, codes, least_rows=4)
        inputs = np.c_[_unit_columns(codes), np.ones(len(codes))]
        fitted, scored = np.array_split(np.random.default_rng(0).permutation(len(codes)), 2)
        weights = np.linalg.lstsq(inputs[fitted], factors[fitted], rcond=None)[0]
        factors, codes = factors[scored], inputs[scored] @ weights
    return float(np.abs(matching(factors, codes)[1]).mean())


def matching(factors: Any, codes: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each factor, the column of its code and their correlation."""
    factors, codes = _tables(factors, codes, least_rows=2)
    correlations = _unit_columns(factors).T @ _unit_columns(codes)
    rows, columns = linear_sum_assignment(np.abs(correlations), maximize=True)
    return columns, correlations[rows, columns].clip(-1, 1)


def conditions(
    log_vars: np.ndarray, decoder_kernels: list[np.ndarray], untrained_log_vars: np.ndarray
) -> dict[str, Any]:
    """See `Model.identifiability`."""
    gap, untrained = (
        _smallest_ratio_gap(np.asarray(v, float)) for v in (log_vars, untrained_log_vars)
    )
    return {
        # A `LatentModel` can describe nothing but such a prior and such a decoder.
        "gaussian_mixture_prior": True,
        "piecewise_affine_decoder": True,
        "distinct_variance_ratios": gap is None or gap > max(2 * (untrained or 0), _LEAST_GAP),
        "injective_decoder": all(np.linalg.matrix_rank(w) == len(w) for w in decoder_kernels),
        "smallest_ratio_gap": gap,
        "untrained_ratio_gap": untrained,
    }


def _tables(factors: Any, codes: Any, *, least_rows: int) -> tuple[np.ndarray, np.ndarray]:
    factors, codes = as_numbers(factors, "factors"), as_numbers(codes, "codes")
    is_table = factors.ndim == codes.ndim == 2 and len(factors) == len(codes) >= least_rows
    if not is_table or not 0 < factors.shape[1] <= codes.shape[1]:
        raise InputError(
            f"factors must be [rows, M] and codes [rows, at least M], with {least_rows} rows or "
            f"more, not {factors.shape} and {codes.shape}."
        )
    if not (np.isfinite(factors).all() and np.isfinite(codes).all()):
        raise InputError("factors and codes must be finite.")
    return factors, codes


def _smallest_ratio_gap(log_vars: np.ndarray) -> float | None:
    """In the pair of components where it is largest, since the theorem needs one good pair."""
    if log_vars.shape[1] < 2:
        return None
    return max(float(np.diff(np.sort(log_vars - row)).min(axis=1).max()) for row in log_vars)


def _unit_columns(table: np.ndarray) -> np.ndarray:
    centered = table - table.mean(axis=0, dtype=float)
    is_constant = (table == table[0]).all(axis=0)
    return centered / np.where(is_constant, np.inf, np.linalg.norm(centered, axis=0))
