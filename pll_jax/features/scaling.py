"""Feature scaling, fitted on training rows."""

import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from pll_jax._base.mapped import blocks, value_range

Scaling = Literal["standard", "root", "global", "quantile", "pooled_quantile", "minmax", "none"]

_MOST_QUANTILES, _LEAST_POOLED = 256, 5
_MOST_SORTED_VALUES = 2**24


def are_pixels(features: np.ndarray) -> bool:
    """Whether rows are images: two or more axes each, and uint8 or with all values in [0, 1]."""
    if features.ndim < 3:
        return False
    low, high = (0, 1) if features.dtype == np.uint8 else value_range(features)
    return bool(low >= 0 and high <= 1)


def as_floats(features: Any) -> Any:
    """Brings uint8 pixels to [0, 1], in NumPy or in JAX. Nothing else is kept as uint8."""
    return features.astype(np.float32) / np.float32(255) if features.dtype == np.uint8 else features


class Scaler(NamedTuple):
    """A rising map of each feature: affine, or through `quantiles` if there are any."""

    center: np.ndarray
    spread: np.ndarray  # 0 for a column that was constant in training.
    quantiles: np.ndarray  # [Q, features]
    medians: np.ndarray = np.empty(0, np.float32)  # In place of NaN, if that is allowed.

    @classmethod
    def fit(
        cls, features: np.ndarray, scaling: Scaling, *, allow_missing: bool = False
    ) -> "Scaler":
        """docs/how-to/data.md has the scalings. All but ``none`` turn a constant column to 0."""
        shape, medians = features.shape[1:], np.empty(0, np.float32)
        quantiles = np.empty((0, math.prod(shape)), np.float32)
        if allow_missing:
            sample = _sample(features)
            medians = np.nanmedian(np.where(np.isnan(sample).all(axis=0), 0, sample), axis=0)
        if scaling == "none":
            return cls(np.zeros(shape, np.float32), np.ones(shape, np.float32), quantiles, medians)
        low, high, mean, deviation = _statistics(_filled(b, medians) for b in blocks(features))
        if scaling in ("quantile", "pooled_quantile"):
            columns = _filled(_sample(features), medians).reshape(-1, math.prod(shape))
            find = _quantiles if scaling == "quantile" else _pooled_quantiles
            quantiles = find(np.sort(columns, axis=0)).astype(np.float32)
            center, spread = np.zeros(shape), np.ones(shape)
        elif scaling == "minmax":
            center, spread = (low + high) / 2, (high - low) / 2
        else:
            power = {"standard": 1.0, "root": 0.5, "global": 0.0}[scaling]
            center, spread = mean, deviation**power
            if (high > low).any():  # The shared factor that makes the mean variance 1.
                spread *= np.sqrt(np.mean(deviation[high > low] ** (2 - 2 * power)))
        spread = np.where(high > low, spread, 0)
        return cls(center.astype(np.float32), spread.astype(np.float32), quantiles, medians)

    def apply(self, features: np.ndarray) -> np.ndarray:
        features = _filled(features, self.medians)
        if len(self.quantiles):
            features = _interpolate(features, self.quantiles, self._normal_scores())
        return (as_floats(features) - self.center) / np.where(self.spread, self.spread, np.inf)

    def invert(self, scaled: np.ndarray) -> np.ndarray:
        if len(self.quantiles):
            return _interpolate(scaled, self._normal_scores(), self.quantiles)
        return scaled * self.spread + self.center

    def _normal_scores(self) -> np.ndarray:
        return np.broadcast_to(ndtri(_levels(len(self.quantiles)))[:, None], self.quantiles.shape)


def _filled(features: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(features), values, features) if len(values) else features


def _sample(features: np.ndarray) -> np.ndarray:
    """The rows for quantiles and medians: all, or a fixed random part if they are very many."""
    most = max(_MOST_SORTED_VALUES // math.prod(features.shape[1:]), 4 * _MOST_QUANTILES)
    return features[np.sort(np.random.default_rng(0).permutation(len(features))[:most])]


def _statistics(parts: Iterable[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Each feature's least value, largest value, mean and deviation, over blocks of rows."""
    low, high, mean, variance = map(np.array, (np.inf, -np.inf, 0.0, 0.0))
    count = 0
    for part in parts:
        count += len(part)
        share, shift = len(part) / count, part.mean(axis=0, dtype=float) - mean
        variance = share * part.var(axis=0, dtype=float) + (1 - share) * (
            variance + share * shift**2
        )
        mean = mean + share * shift
        low, high = np.minimum(low, part.min(axis=0)), np.maximum(high, part.max(axis=0))
    return low, high, mean, np.sqrt(variance)


def _quantiles(sorted_columns: np.ndarray) -> np.ndarray:
    """`np.quantile`, which is slow for so many."""
    rows = len(sorted_columns)
    places = _levels(min(rows, _MOST_QUANTILES)) * (rows - 1)
    below, above = (sorted_columns[to(places).astype(int)] for to in (np.floor, np.ceil))
    return below + (above.astype(float) - below) * (places % 1)[:, None]


def _pooled_quantiles(sorted_columns: np.ndarray) -> np.ndarray:
    """Means of neighbouring values. Exact quantiles of few rows give each value away."""
    rows = len(sorted_columns)
    count = min(max(rows // _LEAST_POOLED, 2), _MOST_QUANTILES, rows)
    return np.stack([p.mean(axis=0, dtype=float) for p in np.array_split(sorted_columns, count)])


def _levels(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def _interpolate(values: np.ndarray, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Column by column. Going from both ends puts a repeated input in the middle of its outputs."""
    columns = [
        (np.interp(x, xs, ys) - np.interp(-x, -xs[::-1], -ys[::-1])) / 2
        for x, xs, ys in zip(values.reshape(len(values), -1).T, inputs.T, outputs.T, strict=True)
    ]
    return np.stack(columns, axis=1).astype(np.float32).reshape(values.shape)
