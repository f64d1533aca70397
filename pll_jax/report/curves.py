"""Accuracy against a swept value or the epoch, with a band of one deviation."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax.report.canvas import saved_figure

# The scores of the seeds or the folds, at each value.
Curve = Mapping[Any, Sequence[float]]

MOST_PANELS = 12
_COLUMNS = 4
_MARKERS = "osD^vxP*<>h"


def plot_accuracy_curves(
    path: Path, panels: Mapping[str, Mapping[str, Curve]], xlabel: str, ylabel: str = "accuracy"
) -> None:
    """Draws the first panels, with a curve for each method. The CSV beside it has all of them."""
    numbers = [
        [title, method, str(x), *_mean_and_deviation(values), len(values)]
        for title, curves in panels.items()
        for method, curve in curves.items()
        for x, values in curve.items()
    ]
    numbers.insert(0, ["panel", "method", xlabel, "mean", "deviation", "count"])
    methods = list(dict.fromkeys(method for curves in panels.values() for method in curves))
    count = min(len(panels), MOST_PANELS)
    rows, columns, lines = math.ceil(count / _COLUMNS), min(count, _COLUMNS), {}
    with saved_figure(
        path, width=1.4 + 2.6 * columns, height=2.8 * rows, numbers=numbers
    ) as figure:
        for index, (title, curves) in enumerate(itertools.islice(panels.items(), count)):
            axes = figure.add_subplot(rows, columns, index + 1, title=title, xlabel=xlabel)
            axes.set_ylabel("" if index % columns else f"{ylabel} (%)")
            for method, curve in curves.items():
                if curve:
                    lines[method] = _draw(axes, curve, methods.index(method))
        figure.legend(lines.values(), lines.keys(), loc="outside right center")


def _draw(axes: Any, curve: Curve, number: int) -> Any:
    is_numeric = all(isinstance(x, int | float) and not isinstance(x, bool) for x in curve)
    values = sorted(curve) if is_numeric else list(curve)
    xs = values if is_numeric else list(map(str, values))
    mean, deviation = 100 * np.array([_mean_and_deviation(curve[x]) for x in values]).T
    if is_numeric and len(xs) < 20 and values[0] > 0 and values[-1] >= 30 * values[0]:
        axes.set_xscale("log")
    color, marker = f"C{number}", _MARKERS[number % len(_MARKERS)]
    low, high = np.clip([mean - deviation, mean + deviation], 0, 100)
    axes.fill_between(xs, low, high, color=color, alpha=0.15, linewidth=0)
    return axes.plot(
        xs, mean, color=color, marker=marker, markersize=4, markevery=1 + len(xs) // 12
    )[0]


def _mean_and_deviation(values: Sequence[float]) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
