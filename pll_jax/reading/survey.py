"""The facts about a file's candidate sets, and what may keep a method from learning them."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pll_jax._base.text import counted, listed
from pll_jax.reading.examples import TrainingExamples

_LEAST_ROWS = 3
_ALMOST_ALL = 0.95
_MOST_COMPARED = 300
_FIRST_ROWS = 1000
_ALL_CONSTANT = (
    "Every feature is the same in all rows, so a model can only learn how common each class is."
)


def survey(examples: TrainingExamples) -> dict[str, Any]:
    """What ``pll-jax inspect --json`` prints."""
    mask, shape = examples.candidates[~examples.unlabelled], examples.features.shape
    sizes, notes = np.bincount(mask.sum(axis=1)), list(examples.notes)
    if unlabelled := int(examples.unlabelled.sum()):
        notes.append(
            f"No label in {counted(unlabelled, 'row')}: kept as unlabelled, with every class as "
            "candidate."
        )
    if examples.is_fully_labelled:
        notes.append("The data is fully labelled: no row has more than one candidate.")
    voters = examples.annotations.voters if examples.annotations else np.zeros(0, int)
    num_true_labels = 0 if examples.labels is None else int((examples.labels >= 0).sum())
    if 0 < num_true_labels < len(examples.candidates):
        notes.append(f"A fit is scored on the {counted(num_true_labels, 'row')} with a true label.")
    return {
        "num_examples": len(mask),
        "num_features": int(np.prod(shape[1:])),
        "num_classes": mask.shape[1],
        "mean_candidates": float(mask.sum(axis=1).mean()),
        "num_unlabelled": unlabelled,
        "num_test_examples": 0 if examples.test is None else len(examples.test),
        "fully_labelled": examples.is_fully_labelled,
        "has_true_labels": examples.labels is not None,
        "num_true_labels": num_true_labels,
        "num_annotators": len(np.unique(voters)),
        "num_votes": len(voters),
        "class_counts": dict(zip(examples.class_names, mask.sum(axis=0).tolist(), strict=True)),
        "candidate_sizes": {str(size): int(rows) for size, rows in enumerate(sizes) if rows},
        "reading": examples.roles,
        "notes": notes,
        "warnings": label_warnings(mask, examples.class_names)
        + _truth_warnings(examples)
        + _feature_warnings(examples),
    }


def survey_text(path: object, facts: Mapping[str, Any]) -> str:
    lines = [f"{name + ':':<13}{text}" for name, text in survey_lines(path, facts).items()]
    lines += [f"Note: {note}" for note in facts["notes"]]
    return "\n".join(lines + [f"Warning: {warning}" for warning in facts["warnings"]])


def survey_lines(path: object, facts: Mapping[str, Any]) -> dict[str, str]:
    examples = f"{facts['num_examples']:,} labelled"
    for key, kind in (("num_unlabelled", "unlabelled"), ("num_test_examples", "for testing")):
        examples += f", {facts[key]:,} {kind}" if facts[key] else ""
    sizes = list(facts["candidate_sizes"])
    lines = {
        "file": path,
        "examples": examples,
        "classes": f"{facts['num_classes']}: {listed(facts['class_counts'], 12)}",
        "set sizes": f"{facts['mean_candidates']:.3f} on average, from {sizes[0]} to {sizes[-1]}",
        **facts["reading"],
    }
    if facts["num_votes"]:
        annotators = counted(facts["num_annotators"], "annotator")
        lines["votes"] = f"{facts['num_votes']:,}, by {annotators}"
    return {name.capitalize(): str(text) for name, text in lines.items()}


def label_warnings(mask: np.ndarray, class_names: Sequence[object]) -> list[str]:
    """`mask` holds the candidate sets of the labelled rows only."""
    counts, names, twins = mask.sum(axis=0), list(map(str, class_names)), dict[bytes, list[str]]()
    for index in np.flatnonzero(counts):
        twins.setdefault(mask[:, index].tobytes(), []).append(repr(names[index]))
    warnings = [
        f"The labels {listed(group)} always occur together, so no method can separate them."
        for group in twins.values()
        if len(group) > 1
    ]
    if common := [repr(names[at]) for at in np.flatnonzero(counts >= _ALMOST_ALL * len(mask))]:
        warnings.append(
            f"Nearly every row has {listed(common)} as a candidate. Always predicting that would "
            "look good, so the estimates of quality cannot be trusted."
        )
    frequent = [names[at] for at in np.flatnonzero(counts >= _LEAST_ROWS)[:_MOST_COMPARED]]
    rare = [names[at] for at in np.flatnonzero((counts > 0) & (counts < _LEAST_ROWS))]
    if rare and frequent:
        shown = [_with_lookalike(name, frequent) for name in rare[:8]] + rare[8:]
        warnings.append(f"Too rare to learn, in fewer than {_LEAST_ROWS} rows: {listed(shown)}.")
    return warnings


def _with_lookalike(name: str, others: Sequence[str]) -> str:
    similar = [] if name.isdigit() else difflib.get_close_matches(name, others, n=1, cutoff=0.66)
    return f"{name!r} (or is it {similar[0]!r}?)" if similar else repr(name)


def _feature_warnings(examples: TrainingExamples) -> list[str]:
    features, mask = examples.features, examples.candidates
    if not examples.has_features:
        return []
    if not isinstance(features, pd.DataFrame):
        is_constant = all(np.array_equal(row, features[0], equal_nan=True) for row in features)
        return [_ALL_CONSTANT] * is_constant
    distinct = features.head(_FIRST_ROWS).nunique()
    if (distinct <= 1).all() and (features.nunique() <= 1).all():
        return [_ALL_CONSTANT]
    few = [name for name, count in distinct.items() if 1 < count <= mask.shape[1] + 1]
    labelled = np.flatnonzero(~examples.unlabelled)[: 10 * _FIRST_ROWS]
    telling = [
        name for name in few if _tells_the_class(features[name].iloc[labelled], mask[labelled])
    ]
    warning = (
        f"The feature {listed(telling)} predicts the candidates suspiciously well. If it holds the "
        "true labels or their codes, leave it out with --ignore_columns."
    )
    return [warning] * bool(telling)


def _tells_the_class(column: pd.Series, mask: np.ndarray) -> bool:
    """Whether most classes have a value of their own, whose rows mostly have them as candidates."""
    counts = pd.DataFrame(mask).groupby(pd.factorize(column)[0]).sum().to_numpy()
    classes, chance = len(set(counts.argmax(axis=1))), mask.mean(axis=0).max()
    is_one_to_one = 3 * classes > 2 * max(counts.shape) and len(mask) >= 8 * len(counts)
    agreement = counts.max(axis=1).sum() / len(mask)
    return bool(is_one_to_one and agreement > chance + 0.45 * (1 - chance))


def _truth_warnings(examples: TrainingExamples) -> list[str]:
    if examples.labels is None:
        return []
    mask = np.pad(examples.candidates, ((0, 0), (0, len(examples.only_true))))
    rows = np.flatnonzero(examples.labels >= 0)
    lacking = int((~mask[rows, examples.labels[rows]]).sum())
    return [f"The true label is not a candidate in {counted(lacking, 'row')}."] * bool(lacking)
