"""Synthetic votes whose truth is known."""

import dataclasses

import numpy as np

from pll_jax.labels import Annotations

CLASSES = 5


def calibrated(rows, strength, seed):
    """Logits, and true labels that are drawn from them."""
    rng = np.random.default_rng(seed)
    logits = strength * rng.normal(size=(rows, CLASSES))
    return logits, np.argmax(logits + rng.gumbel(size=logits.shape), axis=1), rng


def voter(truth, accuracy, rng, classes=CLASSES):
    wrong = (truth + rng.integers(1, classes, len(truth))) % classes
    return np.where(rng.random(len(truth)) < accuracy, truth, wrong)


def votes_of(columns, classes=CLASSES):
    """From each annotator's labels of all rows, with -1 for no vote."""
    table = np.array(columns)
    voters, rows = np.nonzero(table >= 0)
    return dataclasses.replace(
        Annotations.empty(table.shape[1], classes),
        annotators=tuple(f"voter {at}" for at in range(len(table))),
        rows=rows,
        voters=voters,
        votes=np.eye(classes, dtype=bool)[table[voters, rows]],
    )


def reviewed(votes, truth, audited, doubtful=(), sets=None):
    """The arguments of `infer_labels` after a review of those rows."""
    sets, every_row = votes.sets() if sets is None else sets, np.arange(len(truth))
    is_audited = np.isin(every_row, audited)
    is_certain = is_audited | np.isin(every_row, doubtful)
    marks = {"is_certain": is_certain, "is_audited": is_audited, "unreviewed": sets}
    answers = truth[:, None] == np.arange(sets.shape[1])
    return {
        "annotations": dataclasses.replace(votes, **marks),
        "candidates": np.where(is_certain[:, None], answers, sets),
    }
