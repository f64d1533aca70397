"""A study's figures, and its scores by class. Each returns the figures that it drew."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax._base.files import write_text
from pll_jax._base.identity import plain_name
from pll_jax.report.canvas import saved_figure
from pll_jax.report.curves import MOST_PANELS, plot_accuracy_curves
from pll_jax.report.formats import csv_text
from pll_jax.report.study_tables import Grouped, scores_of
from pll_jax.studies.cells import Result
from pll_jax.studies.epochs import SCORES, read_epochs
from pll_jax.studies.predictions import Confusions, read_confusions

Figures = list[tuple[str, str]]

_BAND = "The band is one deviation over the seeds."
_MOST_DRAWN_CLASSES, _MOST_NAMED_CLASSES = 100, 20


def draw_sweeps(grouped: Grouped, folder: Path) -> Figures:
    figures = []
    for name in grouped.swept:
        panels: Any = {}
        for cell in (cell for cell in grouped.cells if cell.is_finished and name in cell.point):
            curve = panels.setdefault(_title(cell, without=name), {}).setdefault(cell.method, {})
            curve.setdefault(_hashable(cell.point[name]), []).append(np.mean(scores_of([cell])))
        if panels:
            plot_accuracy_curves(
                folder / (path := f"figures/sweep-{plain_name(name)}.png"), panels, name
            )
            figures.append((path, f"Accuracy against {name}. {_BAND}"))
    return figures


def draw_epochs(grouped: Grouped, folder: Path) -> Figures:
    figures, epochs = (
        [],
        [(cell, read_epochs(cell.folder)) for cell in grouped.cells if cell.folder],
    )
    for score, title in zip(SCORES, ("test accuracy", "labels recovered"), strict=True):
        panels: Any = {}
        for cell, rows in epochs:
            by_epoch: dict[int, list[float]] = {}
            for row in (row for row in rows if row[score]):
                by_epoch.setdefault(int(row["epoch"]), []).append(float(row[score]))
            for epoch, folds in by_epoch.items():
                curve = panels.setdefault(_title(cell), {}).setdefault(cell.method, {})
                curve.setdefault(epoch, []).append(sum(folds) / len(folds))
        if panels:
            plot_accuracy_curves(
                folder / (path := f"figures/epochs-{score}.png"), panels, "epoch", title
            )
            figures.append((path, f"The {title} after each epoch. {_BAND}"))
    return figures


def write_classes(grouped: Grouped, folder: Path) -> Figures:
    """per_class.csv and the confusion matrices, over the test rows of all seeds."""
    found = {
        (task, method): (cells[0], confusions)
        for task, by_method in grouped.tasks.items()
        for method, cells in by_method.items()
        if (confusions := read_confusions([cell.folder for cell in cells if cell.folder]))
    }
    if not found:
        return []
    place = ["dataset", *grouped.swept, "method"]
    by_class: list[Any] = [[*place, "class", "rows", "accuracy"]]
    pairs: list[Any] = [[*place, "true", "predicted", "rows"]]
    for (task, method), (_, (names, counts)) in found.items():
        rows, right = counts.sum(axis=1), counts.diagonal()
        by_class += [
            [*task, method, names[c], str(rows[c]), right[c] / rows[c]]
            for c in np.flatnonzero(rows)
        ]
        pairs += [
            [*task, method, names[a], names[b], str(n)]
            for a, b, n in zip(*counts.tocoo().coords, counts.data, strict=True)
        ]
    write_text(folder / "per_class.csv", csv_text(by_class))
    small = [
        (c, matrix) for c, matrix in found.values() if len(matrix.names) <= _MOST_DRAWN_CLASSES
    ]
    shown, path = small[:MOST_PANELS], "figures/confusions.png"
    if not shown:
        write_text((folder / path).with_suffix(".csv"), csv_text(pairs))
        return []
    height, width = math.ceil(len(shown) / 4), min(len(shown), 4)
    with saved_figure(folder / path, width=2.8 * width, height=3 * height, numbers=pairs) as figure:
        for index, (cell, matrix) in enumerate(shown, start=1):
            axes = figure.add_subplot(height, width, index, xlabel="predicted", ylabel="true")
            axes.set_title(f"{cell.method}\n{_title(cell)}", fontsize=8)
            _draw_matrix(axes, matrix)
        figure.colorbar(axes.images[0], ax=figure.axes, shrink=0.8 / height)
    return [(path, "Confusion matrices, as shares of each true class. The CSV has every task's.")]


def _draw_matrix(axes: Any, confusions: Confusions) -> None:
    counts, names = confusions.counts.toarray(), [name[:12] for name in confusions.names]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    if len(names) <= _MOST_NAMED_CLASSES:
        axes.set_xticks(
            range(len(names)), names, rotation=90 * (max(map(len, names)) > 2), fontsize=6
        )
        axes.set_yticks(range(len(names)), names, fontsize=6)


def _title(cell: Result, without: str = "") -> str:
    return ", ".join([cell.dataset, *(f"{n} = {v}" for n, v in cell.point.items() if n != without)])


def _hashable(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, int | float) else str(value)
