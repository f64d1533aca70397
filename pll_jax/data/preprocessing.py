"""Feature scaling, fitted on training rows."""

from typing import Any, Literal, NamedTuple

import numpy as np

Scaling = Literal["standard", "root", "global", "minmax", "none"]


def are_pixels(features: np.ndarray) -> bool:
    """Whether rows are images: two or more axes each, and uint8 or with all values in [0, 1]."""
    if features.ndim < 3:
        return False
    return features.dtype == np.uint8 or bool(features.min() >= 0 and features.max() <= 1)


class Scaler(NamedTuple):
    """An affine map of each feature. It applies to NumPy and JAX arrays alike."""

    center: Any
    spread: Any

    @classmethod
    def fit(cls, features: np.ndarray, scaling: Scaling) -> "Scaler":
        """Fits one of these scalings. A constant column becomes 0 under all but ``none``.

        - ``standard``: each column gets mean 0 and deviation 1.
        - ``global``: columns are centred and share one factor, which makes their mean variance 1.
        - ``root``: halfway between those two. Columns are divided by the root of their deviation,
          then share one factor. Weak columns, such as late principal components, stay weaker.
        - ``minmax``: each column spans [-1, 1].
        - ``none``: features stay as they are.
        """
        shape = features.shape[1:]
        if scaling == "none":
            return cls(np.zeros(shape, np.float32), np.ones(shape, np.float32))
        low, high = features.min(axis=0).astype(float), features.max(axis=0).astype(float)
        if scaling == "minmax":
            center, spread = (low + high) / 2, (high - low) / 2
        else:
            center = features.mean(axis=0, dtype=float)
            deviation = features.std(axis=0, dtype=float)
            power = {"standard": 1.0, "root": 0.5, "global": 0.0}[scaling]
            spread = deviation**power
            if (high > low).any():
                spread *= np.sqrt(np.mean(deviation[high > low] ** (2 - 2 * power)))
        return cls(center.astype(np.float32), np.where(high > low, spread, 1).astype(np.float32))

    def apply(self, features: Any) -> Any:
        if features.dtype == np.uint8:  # Only pixels are kept as uint8.
            return features.astype(np.float32) / np.float32(255)
        return (features - self.center) / self.spread

    def invert(self, scaled: Any) -> Any:
        return scaled * self.spread + self.center
