"""Feature scaling, fitted on training rows."""

from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

Scaling = Literal["standard", "root", "global", "quantile", "minmax", "none"]

_MOST_QUANTILES = 256


def are_pixels(features: np.ndarray) -> bool:
    """Whether rows are images: two or more axes each, and uint8 or with all values in [0, 1]."""
    if features.ndim < 3:
        return False
    return features.dtype == np.uint8 or bool(features.min() >= 0 and features.max() <= 1)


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
        """docs/data.md describes the scalings. All but ``none`` turn a constant column to 0."""
        if allow_missing:
            medians = np.nanmedian(np.where(np.isnan(features).all(axis=0), 0, features), axis=0)
            return cls.fit(_filled(features, medians), scaling)._replace(medians=medians)
        columns, shape = features.reshape(len(features), -1), features.shape[1:]
        quantiles = np.empty((0, columns.shape[1]), np.float32)
        if scaling == "none":
            return cls(np.zeros(shape, np.float32), np.ones(shape, np.float32), quantiles)
        low, high = features.min(axis=0).astype(float), features.max(axis=0).astype(float)
        if scaling == "quantile":
            levels = _levels(min(len(columns), _MOST_QUANTILES))
            # So many quantiles are found faster in sorted columns.
            quantiles = np.quantile(np.sort(columns, axis=0), levels, axis=0).astype(np.float32)
            center, spread = np.zeros(shape), np.ones(shape)
        elif scaling == "minmax":
            center, spread = (low + high) / 2, (high - low) / 2
        else:
            center = features.mean(axis=0, dtype=float)
            deviation = features.std(axis=0, dtype=float)
            power = {"standard": 1.0, "root": 0.5, "global": 0.0}[scaling]
            spread = deviation**power
            if (high > low).any():  # The shared factor that makes the mean variance 1.
                spread *= np.sqrt(np.mean(deviation[high > low] ** (2 - 2 * power)))
        spread = np.where(high > low, spread, 0)
        return cls(center.astype(np.float32), spread.astype(np.float32), quantiles)

    def apply(self, features: np.ndarray) -> np.ndarray:
        if len(self.medians):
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
    return np.where(np.isnan(features), values, features)


def _levels(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def _interpolate(values: np.ndarray, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Column by column. Going from both ends puts a repeated input in the middle of its outputs."""
    columns = [
        (np.interp(x, xs, ys) - np.interp(-x, -xs[::-1], -ys[::-1])) / 2
        for x, xs, ys in zip(values.reshape(len(values), -1).T, inputs.T, outputs.T, strict=True)
    ]
    return np.stack(columns, axis=1).astype(np.float32).reshape(values.shape)
