"""True factors against the codes that each model recovered."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pll_jax.metrics.identifiability import matching
from pll_jax.report.canvas import saved_figure

_MOST_FACTORS, _MOST_POINTS = 10, 1000


def plot_factors(
    path: Path, factors: np.ndarray, codes: Mapping[str, np.ndarray], labels: np.ndarray
) -> None:
    """A row for each model. An identified factor lies on a straight line."""
    shown, rows = min(factors.shape[1], _MOST_FACTORS), slice(_MOST_POINTS)
    with saved_figure(path, width=1.7 * shown + 1.5, height=1.7 * len(codes) + 0.5) as figure:
        figure.suptitle("Recovered against true factors, by class")
        grid = figure.subplots(len(codes), shown, squeeze=False)
        for panels, (name, recovered) in zip(grid, codes.items(), strict=True):
            columns, correlations = matching(factors, recovered)
            panels[0].set_ylabel(f"{name}\nMCC {np.abs(correlations).mean():.3f}")
            for factor, axes in enumerate(panels):
                code = np.sign(correlations[factor]) * recovered[rows, columns[factor]]
                axes.scatter(factors[rows, factor], code, s=2, c=labels[rows], cmap="tab10")
                axes.set(xticks=[], yticks=[], title=f"r = {abs(correlations[factor]):.2f}")
        for factor, axes in enumerate(grid[-1]):
            axes.set_xlabel(f"true factor {factor + 1}")
