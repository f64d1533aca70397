"""The logged terms of each epoch, as a table and as curves."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from pll_jax._base.files import write_text
from pll_jax.report.canvas import saved_figure
from pll_jax.report.formats import csv_text

History = Mapping[str, np.ndarray]

_COLUMNS = 4


def write_history(folder: Path, histories: Sequence[History]) -> None:
    """Writes history.csv, with the mean over the histories, and curves.png, with each of them."""
    names = sorted(histories[0], key=lambda name: (name != "loss", name))
    curves = {name: np.array([history[name] for history in histories]) for name in names}
    means = np.array([values.mean(axis=0) for values in curves.values()]).T
    epoch_rows = [[str(epoch), *row] for epoch, row in enumerate(means, start=1)]
    write_text(folder / "history.csv", csv_text([["epoch", *names], *epoch_rows]))
    rows, columns = math.ceil(len(curves) / _COLUMNS), min(len(curves), _COLUMNS)
    with saved_figure(folder / "curves.png", width=3 * columns, height=2.4 * rows) as figure:
        for index, (name, values) in enumerate(curves.items(), start=1):
            axes = figure.add_subplot(rows, columns, index, title=name, xlabel="epoch")
            epochs = np.arange(1, values.shape[1] + 1)
            axes.plot(epochs, values.T, color="0.8", linewidth=0.6)
            axes.plot(epochs, values.mean(axis=0), marker=".", markersize=3)
            axes.xaxis.set_major_locator(MaxNLocator(nbins=5, integer=True))
