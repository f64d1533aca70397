"""The page that ``pll-jax fit`` leaves."""

import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pll_jax._base.text import counted
from pll_jax.fitting.record import settings_text
from pll_jax.reading.examples import TrainingExamples
from pll_jax.reading.survey import survey_lines
from pll_jax.report.canvas import png_figure
from pll_jax.report.page import write_page
from pll_jax.report.review import annotators, doubtful_rows, reliability
from pll_jax.report.table import Score, Table, Value

QUALITY = {
    "covering_rate": (
        "Predictions that are candidates",
        "bounds the accuracy, if sets hold the truth",
    ),
    "constant_covering_rate": ("The same, for the commonest label", "what needs no learning"),
    "approximated_accuracy": ("Estimated accuracy", "on new rows, from their features alone"),
    "mean_confidence": ("Estimated share of right labels", "the mean confidence in labels.csv"),
    "out_of_fold_accuracy": ("Accuracy", "against the file's true labels"),
    "train_labels_recovered": ("Right labels in labels.csv", "against the file's true labels"),
    "doubtful_labels_recovered": ("The same, in its least confident fifth", ""),
    "test_accuracy": ("Accuracy on the test rows", "against their true labels"),
}
_FIGURE = "candidates.png"
_MOST_ROWS, _MOST_CLASSES = 10, 30


def write_fit_report(
    folder: Path,
    examples: TrainingExamples,
    metrics: Mapping[str, Any],
    posterior: np.ndarray,
    labels: pd.DataFrame,
) -> None:
    facts, labelled = metrics["data"], ~examples.unlabelled
    review = [doubtful_rows(folder, examples, labels)]
    if "annotators" in metrics["search"]:
        review.append(annotators(metrics["search"]["annotators"]))
    if examples.labels is not None:
        review.append(reliability(folder, posterior, examples.labels))
    mask, posterior = examples.candidates[labelled], posterior[labelled]
    confusion = posterior.T @ posterior * (1 - np.eye(mask.shape[1]))
    _plot(folder / _FIGURE, mask, confusion, examples.class_names)
    data = Table(
        name="data",
        title="The data, as it was read",
        columns=["Part", "Reading"],
        rows=list(survey_lines(examples.path.name, facts).items()),
        findings=facts["notes"],
        figures=[(_FIGURE, "The sizes of the candidate sets, and where the model is in doubt.")],
        wraps=True,
    )
    tables = [
        _quality(metrics),
        *review,
        _confused(mask, confusion, examples.class_names),
        data,
        _classes(mask, posterior, examples.class_names),
        _trials(metrics["search"]),
    ]
    opening = [*summary(metrics), *(f"Warning: {w}" for w in facts["warnings"])]
    write_page(folder, f"A classifier for {examples.path.name}", tables, opening)


def summary(metrics: Mapping[str, Any]) -> list[str]:
    """What the user got, and how far to trust it."""
    facts, search = metrics["data"], metrics["search"]
    rows = facts["num_examples"] + facts["num_unlabelled"]
    got = (
        f"You have a classifier for {facts['num_classes']} classes, and in labels.csv the "
        f"likeliest label of each of your {rows:,} rows."
    )
    about = "At best, about" if "annotators" in search else "About"
    trust = (
        f"{about} {metrics['mean_confidence']:.0%} of the labelled rows should have the right "
        f"label there, and about {metrics['approximated_accuracy']:.0%} of the predictions for new "
        "rows should be right. These are estimates without true labels, which cannot see a mistake "
        "that the labels and the model share."
    )
    if "train_labels_recovered" in metrics:
        trust += (
            f" The file's true labels show {metrics['train_labels_recovered']:.0%} and "
            f"{metrics['out_of_fold_accuracy']:.0%}."
        )
    elif "annotators" in search:
        trust += (
            " Annotators often err together, so the first figure may be far too high. "
            "To find out, give a hundred random rows their true label, in a column true_label."
        )
    if outside := metrics.get("labels_outside_candidates"):
        trust += (
            f" In {counted(outside, 'row')}, the likeliest label is none of the given ones. The "
            "column outside_candidates marks them."
        )
    if search.get("noise") and "annotators" not in search:
        trust += f" The sets are taken to lack the true label in {search['noise']:.0%} of the rows."
    return [got, trust]


def _quality(metrics: Mapping[str, Any]) -> Table:
    return Table(
        name="quality",
        title="Quality",
        columns=["Figure", "Percent", "Meaning"],
        rows=[[t, Score(metrics[key]), why] for key, (t, why) in QUALITY.items() if key in metrics],
        notes=[
            "Each training row is scored by models that did not train on it. The same rows chose "
            "the settings, so the figures are a little high; pll-jax evaluate is free of that.",
            "The estimates trust the model's confidence, so they are high if it is wrongly sure.",
        ],
    )


def _confused(mask: np.ndarray, confusion: np.ndarray, names: Sequence[str]) -> Table:
    upper = np.triu(confusion)
    pairs = zip(*np.unravel_index(np.argsort(-upper, None)[:_MOST_ROWS], upper.shape), strict=True)
    return Table(
        name="confused",
        title="Labels that are confused",
        columns=["Label", "Other label", "Rows with both", "Expected mix-ups"],
        rows=[
            [names[a], names[b], f"{(mask[:, a] & mask[:, b]).sum():,}", f"{2 * upper[a, b]:.1f}"]
            for a, b in pairs
            if upper[a, b] > 0
        ],
        notes=["Mix-ups are the rows that would get the other label, if drawn by the confidences."],
    )


def _classes(mask: np.ndarray, posterior: np.ndarray, names: Sequence[str]) -> Table:
    alone = mask[mask.sum(axis=1) == 1].sum(axis=0)
    given = np.bincount(posterior.argmax(axis=1), minlength=len(names))
    counts = np.column_stack([mask.sum(axis=0), alone, given])
    return Table(
        name="classes",
        title="Rows of each class",
        columns=["Label", "A candidate", "The only candidate", "The likeliest"],
        rows=[[name, *(f"{n:,}" for n in row)] for name, row in zip(names, counts, strict=True)],
    )


def _trials(search: Mapping[str, Any]) -> Table:
    def row(trial: Mapping[str, Any]) -> list[Value]:
        start: list[Value] = [trial["method"], settings_text(trial)]
        if "error" in trial:
            return [*start, f"failed: {trial['error']}"]
        final = "" if trial["final"] is None else f"{trial['final']:.3f}"
        share = Score(trial["share"], best=True) if trial["share"] else ""
        return [*start, Score(trial["covering_rate"]), f"{trial['screening']:.3f}", final, share]

    return Table(
        name="trials",
        title="Methods tried",
        columns=["Method", "Settings", "Covering rate", "Screening", "Final", "Share"],
        rows=list(map(row, search["trials"])),
        findings=[search["explanation"]],
        notes=[
            "Screening and Final are the mean log-likelihood of held-out candidate sets; higher is "
            f"better. Screening holds out {search['screening_rows']:,} rows, and the finalists go "
            f"through all {search['folds']} folds. Share is the part in the model, in percent."
        ],
        wraps=True,
    )


def _plot(path: Path, mask: np.ndarray, confusion: np.ndarray, names: Sequence[str]) -> None:
    shown = np.sort(np.argsort(-confusion.sum(axis=0), kind="stable")[:_MOST_CLASSES])
    ticks = [textwrap.shorten(names[at], 24, placeholder="") or names[at][:24] for at in shown]
    # The font lacks some scripts. The tables have those names.
    with warnings.catch_warnings(action="ignore"), png_figure(path, width=10, height=4.5) as figure:
        sizes, pairs = figure.subplots(1, 2, width_ratios=(2, 3))
        sizes.bar(*np.unique(mask.sum(axis=1), return_counts=True))
        sizes.set(title="Candidate sets", xlabel="labels in the set", ylabel="rows")
        sizes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        image = pairs.imshow(2 * confusion[np.ix_(shown, shown)], cmap="Blues", vmin=0)
        pairs.set_xticks(range(len(shown)), ticks, rotation=90)
        pairs.set_yticks(range(len(shown)), ticks)
        pairs.set(title="Confused labels")
        figure.colorbar(image, ax=pairs, label="expected mix-ups")
