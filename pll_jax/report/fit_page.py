"""The page that ``pll-jax fit`` leaves."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pll_jax._base.text import counted
from pll_jax.fitting.record import settings_text
from pll_jax.reading.examples import TrainingExamples
from pll_jax.reading.survey import survey_lines
from pll_jax.report.page import write_page
from pll_jax.report.review import agreement, annotators, doubtful_rows, reliability
from pll_jax.report.table import Score, Shaded, Table, Value

# None of these is an estimate of the right labels, which only true labels can give.
_CHECKS = {
    "doubtful_labels_recovered": "Right labels in the least confident fifth, by your true labels",
    "out_of_fold_accuracy": "Right predictions from the features alone, by your true labels",
    "test_accuracy": "Right predictions on the test rows",
    "covering_rate": "Predictions that are among the row's given labels",
    "constant_covering_rate": "The same for the commonest label, which needs no learning",
}
_MOST_ROWS, _MOST_CLASSES, _LONGEST_NAME = 10, 30, 24


def write_fit_report(
    folder: Path,
    examples: TrainingExamples,
    metrics: Mapping[str, Any],
    posterior: np.ndarray,
    labels: pd.DataFrame,
    voters: pd.DataFrame,
) -> None:
    facts, labelled = metrics["data"], ~examples.unlabelled
    review = [doubtful_rows(folder, examples, labels)]
    if "agreement" in metrics:
        review += [agreement(metrics["agreement"]), annotators(voters)]
    if examples.labels is not None and (rows := examples.scored_rows).any():
        review.append(reliability(folder, posterior[rows], examples.labels[rows]))
    mask, posterior = examples.candidates[labelled], posterior[labelled]
    confusion = posterior.T @ posterior * (1 - np.eye(mask.shape[1]))
    data = Table(
        name="data",
        title="The data, as it was read",
        columns=["Part", "Reading"],
        rows=list(survey_lines(examples.path.name, facts).items()),
        findings=facts["notes"],
        wraps=True,
    )
    tables = [
        *review,
        _confused(mask, confusion, examples.class_names),
        _mix_ups(confusion, examples.class_names),
        data,
        _set_sizes(mask),
        _classes(mask, posterior, examples.class_names),
        *([_checks(metrics), _trials(metrics["search"])] if "search" in metrics else []),
    ]
    opening = summary(metrics, Path(folder.resolve().name))  # The folder may move, or be sent.
    opening += [f"Warning: {warning}" for warning in facts["warnings"]]
    write_page(folder, f"The labels of {examples.path.name}", tables, opening)


def summary(metrics: Mapping[str, Any], folder: Path) -> list[str]:
    """The verdict on the labels, and then what the user got."""
    facts, search = metrics["data"], metrics.get("search", {})
    rows = facts["num_examples"] + facts["num_unlabelled"]
    got = f"labels.csv has the likeliest of {facts['num_classes']} classes for {rows:,} rows"
    got += (
        ", and model.npz predicts new ones." if search else ". Without features there is no model."
    )
    if outside := metrics.get("labels_outside_candidates"):
        got += (
            f" In {counted(outside, 'row')}, the likeliest label is none of the given ones. The "
            "column outside_candidates marks them."
        )
    if search.get("noise") and not facts["num_votes"]:
        got += f" The sets are taken to lack the true label at a rate of {search['noise']:.2f}."
    if (alpha := metrics.get("agreement", {}).get("krippendorff_alpha")) is not None:
        got += f" The annotators agree with a Krippendorff's alpha of {alpha:.2f}."
    return [_verdict(metrics, folder), got, (search or metrics)["explanation"]]


def _verdict(metrics: Mapping[str, Any], folder: Path) -> str:
    if audit := metrics.get("right_labels"):
        return (
            f"Before your corrections, about {audit['estimate']:.0%} of the labels are right, by "
            f"an audit of {counted(audit['audited'], 'random row')}. The true share lies between "
            f"{audit['low']:.0%} and {audit['high']:.0%} (a 95% interval)."
        )
    if "scored_rows" in metrics:
        return (
            f"{metrics['train_labels_recovered']:.0%} of the labels are right in the "
            f"{counted(metrics['scored_rows'], 'row')} with a true label and no correction. That "
            "holds for any other rows only if those were drawn at random."
        )
    return (
        "The share of right labels is unknown, because nothing in the data shows a mistake that "
        "all the given labels share. To find out, label a hundred random rows with: "
        + shlex.join(["pll-jax", "review", str(folder)])
    )


def _checks(metrics: Mapping[str, Any]) -> Table:
    return Table(
        name="checks",
        title="Checks of the classifier",
        columns=["Figure", "Percent"],
        rows=[[title, Score(metrics[key])] for key, title in _CHECKS.items() if key in metrics],
        notes=[
            "Each training row is scored by models that did not train on it. The same rows chose "
            "the settings, so the figures are a little high; pll-jax evaluate is free of that."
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


def _mix_ups(confusion: np.ndarray, names: Sequence[str]) -> Table:
    shown = np.sort(np.argsort(-confusion.sum(axis=0), kind="stable")[:_MOST_CLASSES])
    darkest = max(confusion.max(), 0.5)  # Less than one mix-up stays pale.
    short = {at: names[at][:_LONGEST_NAME] + "…" * (len(names[at]) > _LONGEST_NAME) for at in shown}
    return Table(
        name="mix_ups",
        title="Expected mix-ups of each pair",
        columns=["Label", *short.values()],
        rows=[
            [short[a], *(Shaded.of(f"{2 * n:.0f}", n / darkest) for n in confusion[a, shown])]
            for a in shown
        ],
        notes=[f"These are the {len(shown)} most confused labels."] * (len(shown) < len(names)),
    )


def _set_sizes(mask: np.ndarray) -> Table:
    sizes, counts = np.unique(mask.sum(axis=1), return_counts=True)
    return Table(
        name="set_sizes",
        title="Sizes of the candidate sets",
        columns=["Labels in the set", "Rows"],
        rows=[[str(size), f"{count:,}"] for size, count in zip(sizes, counts, strict=True)],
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
