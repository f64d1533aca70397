"""The wrong labels that a noise model learned for each class, beside what the data shows."""

from pathlib import Path

import numpy as np

from pll_jax.data.dataset import Dataset, candidates_of
from pll_jax.report.canvas import saved_figure

_MOST_NAMES = 30


def co_occurrence(candidates: np.ndarray) -> np.ndarray:
    """``[i, j]``: the share of the sets with label i that also have j; 0 on the diagonal."""
    counts = candidates.T.astype(float) @ candidates
    return (counts - np.diag(counts.diagonal())) / np.maximum(counts.diagonal(), 1)[:, None]


def plot_label_noise(path: Path, learned: np.ndarray, dataset: Dataset) -> None:
    observed = co_occurrence(candidates_of(dataset))
    panels = [
        (learned, "Learned by G_n", "true class", "wrong candidate"),
        (observed, "Observed co-occurrence", "candidate", "other candidate"),
    ]
    with saved_figure(path, width=11, height=5) as figure:
        top = max(learned.max(), observed.max(), 1e-6)
        for axes, (table, title, rows, columns) in zip(figure.subplots(1, 2), panels, strict=True):
            image = axes.imshow(table, vmin=0, vmax=top)
            axes.set(title=title, ylabel=rows, xlabel=columns)
            if dataset.num_classes <= _MOST_NAMES:
                axes.set_xticks(range(dataset.num_classes), dataset.class_names, rotation=90)
                axes.set_yticks(range(dataset.num_classes), dataset.class_names)
        figure.colorbar(image, ax=figure.axes, label="probability")
