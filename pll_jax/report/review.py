"""The parts of a fit's page that help to review it: doubtful rows, annotators and reliability."""

import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pll_jax.features.scaling import are_pixels
from pll_jax.reading.examples import TrainingExamples
from pll_jax.reading.formats.images import read_image, white_of
from pll_jax.report.canvas import saved_figure
from pll_jax.report.formats import text_rows
from pll_jax.report.table import Score, Table

_MOST_ROWS, _MOST_ANNOTATORS, _BINS = 10, 20, 10
_THUMBNAIL_SIDE, _LONGEST_TEXT = 200, 300


def doubtful_rows(folder: Path, examples: TrainingExamples, labels: pd.DataFrame) -> Table:
    first = labels.nsmallest(_MOST_ROWS, "review_order")
    given = "votes" if "votes" in labels else "candidates"
    first = first[[*labels.columns[:5], given]]
    features, rows, images = examples.features, first.index.tolist(), []
    for name, kind in examples.raw_columns.items():
        cells = pd.DataFrame(features)[name].iloc[rows]
        if kind == "text":
            shown = [cell[:_LONGEST_TEXT] for cell in cells]
            first.insert(1, name, shown, allow_duplicates=True)
        else:
            white = white_of(paths := list(map(Path, cells)), lambda _: "")
            images = [np.asarray(read_image(path, "RGB", _THUMBNAIL_SIDE, white)) for path in paths]
    if isinstance(features, np.ndarray) and features.shape[3:] in ((), (1,), (3,)):
        images = list(features[rows]) if are_pixels(features) else []
    if images:
        _plot_images(folder / "doubtful.png", images, labels.iloc[rows])
    return Table(
        name="doubtful",
        title="The rows to review first",
        columns=list(first),
        rows=text_rows(first),
        notes=[
            "pll-jax review makes a page on which you can label such rows. Or sort labels.csv by "
            "review_order, change the labels that are wrong, and put an x under checked where they "
            "are right. Then fit again, into a new folder, with --corrections and that file."
        ],
        figures=[("doubtful.png", "The images of those rows.")] if images else [],
        wraps=True,
    )


def agreement(figures: Mapping[str, Any]) -> Table:
    named = {
        "Krippendorff's alpha": figures["krippendorff_alpha"],
        "Fleiss' kappa": figures["fleiss_kappa"],
        **{f"Agreement on {name}": value for name, value in figures["by_class"].items()},
    }
    return Table(
        name="agreement",
        title="How well the annotators agree",
        columns=["Figure", "Value"],
        rows=[[name, f"{value:.3f}"] for name, value in named.items() if value is not None],
        notes=[
            "For alpha and kappa, 1 is full agreement and 0 is what chance gives. Kappa applies "
            "only if every item has equally many votes. The agreement on a class is how often "
            "another vote on the same item names it too. Annotators can agree and be wrong."
        ],
    )


def annotators(table: pd.DataFrame) -> Table:
    return Table(
        name="annotators",
        title="The least reliable annotators",
        columns=["Annotator", "Votes", "Accuracy", "95% interval", "Usual confusion", "How often"],
        rows=[
            [
                one["annotator"],
                f"{one['votes']:,}",
                Score(one["accuracy"]),
                f"{100 * one['accuracy_low']:.0f} to {100 * one['accuracy_high']:.0f}",
                one["usual_confusion"] if pd.notna(one["usual_confusion"]) else "",
                Score(one["confusion_rate"]) if pd.notna(one["usual_confusion"]) else "",
            ]
            for one in table.nsmallest(_MOST_ANNOTATORS, "accuracy").to_dict("records")
        ],
        notes=[
            "These are percentages of agreement with the likeliest labels, so they miss a mistake "
            'that most annotators share. "cat as dog" means a vote for dog on a likely cat. '
            f"annotators.csv has all {len(table):,}."
        ],
    )


def reliability(folder: Path, posterior: np.ndarray, truth: np.ndarray) -> Table:
    confidence, is_right = posterior.max(axis=1), posterior.argmax(axis=1) == truth
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    groups = pd.DataFrame({"stated": confidence, "found": is_right}).groupby(bins)
    means, sizes = groups.mean(), groups.size()
    with saved_figure(folder / "reliability.png", width=4.5, height=4) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color="grey", linestyle="--")
        axes.plot(means["stated"], means["found"], marker="o")
        axes.set(xlabel="confidence", ylabel="share of right labels")
    return Table(
        name="reliability",
        title="Whether the confidences hold",
        columns=["Rows", "Mean confidence", "Right labels"],
        rows=[
            [f"{size:,}", Score(stated), Score(found)]
            for size, stated, found in zip(sizes, means["stated"], means["found"], strict=True)
        ],
        notes=["The rows with a true label, grouped by their confidence. Figures are in percent."],
        figures=[("reliability.png", "Points under the dashed line are too confident.")],
    )


def _plot_images(path: Path, images: Sequence[np.ndarray], labels: pd.DataFrame) -> None:
    # The font lacks some scripts. The table has those names.
    with (
        warnings.catch_warnings(action="ignore"),
        saved_figure(path, width=9, height=4.4) as figure,
    ):
        for at, (image, row) in enumerate(zip(images, labels.to_numpy(), strict=True)):
            axes = figure.add_subplot(2, _MOST_ROWS // 2, at + 1)
            axes.imshow(image, cmap="gray")
            axes.set_title(f"{row[0][-24:]}\n{textwrap.fill(row[1][:48], 24)}, {row[2]:.0%}")
            axes.set_axis_off()
