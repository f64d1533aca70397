"""Figure 2 of the CausalPLL paper: interventions on z1 and y, and a t-SNE of z1 and z2."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from pll_jax._base.threads import side_by_side
from pll_jax.data.dataset import Dataset
from pll_jax.features.scaling import are_pixels, as_floats
from pll_jax.models.model import Model
from pll_jax.report.canvas import saved_figure

_PARTS = {"z1": "z1, the style", "z2": "z2, which the classifier reads"}
_MOST_CLASSES = 12
_MARGIN = 0.04
_MOST_POINTS = 2500
_MOST_EMBEDDED = 1000


def plot_interventions(path: Path, model: Model, dataset: Dataset) -> None:
    """Each row takes z1 from one training example, and each column sets y."""
    classes = np.arange(min(dataset.num_classes, _MOST_CLASSES))
    sample = _sample(dataset)
    # For each class, the first example that the model is sure of, or else the likeliest one.
    confidence = np.minimum(model.predict_proba(sample.features)[:, classes], 0.999)
    sources = sample.features[confidence.argmax(axis=0)]
    styles = model.encode(sources)["z1"]
    titles = ["source of z1", *(dataset.class_names[label] for label in classes)]
    pixels = are_pixels(dataset.features)

    with saved_figure(path, width=0.9 * len(titles), height=0.9 * len(classes) + 0.5) as figure:
        figure.suptitle("Decoded with the style z1 of the row and the class y of the column")
        axes = figure.add_subplot(xlim=(0, len(titles)), ylim=(len(classes), 0), yticks=[])
        axes.set_xticks(np.arange(len(titles)) + 0.5, titles, fontsize=8)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(False)
        for row, (source, style) in enumerate(zip(sources, styles, strict=True)):
            original = as_floats(source) if pixels else source
            examples = np.array([original, *model.decode(style, classes)])
            (_show_images if pixels else _show_lines)(axes, examples, row)


def plot_latent_tsne(path: Path, model: Model, dataset: Dataset) -> None:
    """The means of both latent parts, for a sample of training rows."""
    sample = _sample(dataset).take(slice(_MOST_EMBEDDED))
    codes = model.encode(sample.features)
    embedded = dict(side_by_side(lambda part: _embed(codes[part]), [*_PARTS], threads=len(_PARTS)))
    points = {part: embedded[part] for part in _PARTS}
    labels = model.predict(sample.features) if sample.labels is None else sample.labels
    colors = matplotlib.colormaps["tab10" if dataset.num_classes <= 10 else "tab20"]
    names = [dataset.class_names[label] for label in labels]
    numbers = [("class", *(f"{part}_{axis}" for part in points for axis in "xy"))]
    numbers += zip(names, *np.hstack(list(points.values())).T, strict=True)

    with saved_figure(path, width=11, height=5.2, numbers=numbers) as figure:
        kind = "predicted" if sample.labels is None else "true"
        figure.suptitle(f"t-SNE of {len(labels)} training examples, by {kind} class")
        for index, (part, title) in enumerate(_PARTS.items(), start=1):
            axes: Any = figure.add_subplot(1, 2, index, title=title, xticks=[], yticks=[])
            handles = [
                axes.scatter(*points[part][labels == label].T, s=6, color=colors(label % colors.N))
                for label in range(dataset.num_classes)
            ]
        if dataset.num_classes <= colors.N:
            figure.legend(handles, dataset.class_names, loc="outside right center", markerscale=3)


def _embed(codes: np.ndarray) -> np.ndarray:
    perplexity = min(30, len(codes) / 3)
    tsne = TSNE(perplexity=perplexity, init="random", max_iter=400, angle=0.8, random_state=0)
    with threadpool_limits(1, "openmp"):  # Its own threads gain little on so few points.
        return tsne.fit_transform(codes)


def _sample(dataset: Dataset) -> Dataset:
    return dataset.take(np.random.default_rng(0).permutation(len(dataset))[:_MOST_POINTS])


def _show_images(axes: Any, images: np.ndarray, row: int) -> None:
    """As one strip, since a hundred images would take seconds to draw."""
    if images.ndim > 3 and images.shape[3:] != (3,):
        images = images.reshape(*images.shape[:3], -1).mean(axis=-1)
    extent = 0, len(images), row + 1 - _MARGIN, row + _MARGIN
    axes.imshow(np.hstack(list(images)), cmap="gray", vmin=0, vmax=1, extent=extent)
    axes.vlines(range(len(images) + 1), row, row + 1, color="white", linewidth=3)


def _show_lines(axes: Any, examples: np.ndarray, row: int) -> None:
    values = examples.reshape(len(examples), -1)
    heights = (values - np.nanmin(values)) / ((np.nanmax(values) - np.nanmin(values)) or 1)
    for column, height in enumerate(heights):
        xs = column + np.linspace(_MARGIN, 1 - _MARGIN, len(height))
        axes.plot(xs, row + 1 - _MARGIN - (1 - 2 * _MARGIN) * height, color="C0", linewidth=0.7)
