"""A study's tables, from its cells."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pll_jax._base.text import counted
from pll_jax.metrics.significance import LEVEL, Verdict, holm, paired_t_test
from pll_jax.report.ranks import rank_table
from pll_jax.report.table import MARKS, Score, Table, Value, p_text, with_best
from pll_jax.studies.cells import Result
from pll_jax.studies.scores import paired_scores

Task = tuple[str, ...]  # The data set, and the swept values as text.

_OTHER_SCORES = ("mcc", "intervention_score")  # Of the experiment on identifiability.


class _Test(NamedTuple):
    lead: float
    plain: float
    corrected: Verdict
    adjusted: float = 1.0


@dataclasses.dataclass(frozen=True, eq=False)
class Grouped:
    """The cells by task and by method. The others are held against the first method."""

    cells: Sequence[Result]

    @functools.cached_property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(cell.method for cell in self.cells))

    @functools.cached_property
    def tasks(self) -> dict[Task, dict[str, list[Result]]]:
        tasks: dict[Task, dict[str, list[Result]]] = {}
        for cell in self.cells:
            task = (cell.dataset, *(str(cell.point.get(name, "")) for name in self.swept))
            tasks.setdefault(task, {m: [] for m in self.methods})[cell.method].append(cell)
        return tasks

    @functools.cached_property
    def swept(self) -> list[str]:
        return list(dict.fromkeys(name for cell in self.cells for name in cell.point))

    @functools.cached_property
    def tests(self) -> dict[tuple[Task, str], _Test]:
        """Holm's correction covers the rivals within one task."""
        tests: dict[tuple[Task, str], _Test] = {}
        for task, by_method in self.tasks.items():
            first, found = by_method[self.methods[0]], {}
            folds, ours = next((c.metrics.get("folds") for c in first), None), scores_of(first)
            for rival in self.methods[1:]:
                theirs = scores_of(by_method[rival])
                # Seeds that change neither method's score are one observation, not several.
                if len(ours) == len(theirs) > 1 and (folds or np.ptp(ours) or np.ptp(theirs)):
                    lead, plain = (
                        float(np.mean(ours) - np.mean(theirs)),
                        paired_t_test(ours, theirs),
                    )
                    found[task, rival] = _Test(
                        lead, plain.p_value, paired_t_test(ours, theirs, folds=folds)
                    )
            adjusted = holm([test.corrected.p_value for test in found.values()]) if found else []
            tests |= {
                k: t._replace(adjusted=p) for (k, t), p in zip(found.items(), adjusted, strict=True)
            }
        return tests

    @functools.cached_property
    def budget_note(self) -> str:
        counts: dict[str, set[int]] = {}
        for result in self.cells:
            counts.setdefault(result.method, set()).add(result.cell.plan.count_trials())
        ends = {method: sorted({min(own), max(own)}) for method, own in counts.items()}
        return budget_note((method, " to ".join(map(str, own))) for method, own in ends.items())


def scores_of(cells: Sequence[Result]) -> list[float]:
    """Of every fold and seed; none if a seed has failed."""
    has_failed = any("error" in cell.metrics for cell in cells)
    return [] if has_failed else [score for cell in cells for score in paired_scores(cell.metrics)]


def budget_note(budgets: Iterable[tuple[str, object]]) -> str:
    methods: dict[object, list[str]] = {}
    for method, budget in budgets:
        methods.setdefault(budget, []).append(method)
    parts = [
        f"{budget} for {', '.join(names) if len(methods) > 1 else 'each method'}"
        for budget, names in methods.items()
    ]
    return f"Settings tried, without true labels: {'; '.join(parts)}."


def results_frame(cells: Sequence[Result]) -> pd.DataFrame:
    """A row for each finished cell and fold. A test split is fold 0."""
    rows, swept = [], Grouped(cells).swept
    for cell in (cell for cell in cells if cell.is_finished):
        metrics, scores = cell.metrics, paired_scores(cell.metrics)
        covering = metrics.get("fold_covering_rates", [])
        for fold, score in enumerate(scores):
            place = [cell.dataset, cell.method, cell.seed, fold, *map(cell.point.get, swept)]
            accuracy = score if "test_accuracy" in metrics else None
            rate = covering[fold] if len(covering) == len(scores) else None
            others = [metrics.get(name) for name in _OTHER_SCORES]
            rows.append([*place, accuracy, metrics["train_seconds"] / len(scores), rate, *others])
    names = ["dataset", "method", "seed", "fold", *swept]
    names += ["test_accuracy", "seconds", "covering_rate", *_OTHER_SCORES]
    unused = [name for name in _OTHER_SCORES if not any(name in cell.metrics for cell in cells)]
    return pd.DataFrame(rows, columns=names).drop(columns=unused)


def accuracy_table(grouped: Grouped, *, p_values: bool = False) -> Table:
    def value(task: Task, method: str) -> Value:
        if not (scores := scores_of(grouped.tasks[task][method])):
            return "failed" if grouped.tasks[task][method] else "not run"
        if not (test := grouped.tests.get((task, method))):
            return Score.of(scores)
        mark = MARKS[test.corrected.outcome] if test.adjusted < LEVEL else ""
        return Score.of(scores, f"{mark} ({p_text(test.adjusted)})".strip() if p_values else mark)

    cells, finished = grouped.cells, [c.metrics for c in grouped.cells if "error" not in c.metrics]
    splits = dict.fromkeys(
        f"{m['folds']} folds" if m.get("folds") else "the test split" for m in finished
    )
    seeds = counted(len({cell.seed for cell in cells}), "seed")
    over = " or ".join(splits) or "the folds"
    notes = [f"Mean accuracy and its deviation in percent, over {over} and {seeds}."]
    if any("test_accuracy" not in metrics for metrics in finished):
        notes.append("Data without true labels has the covering rate in the accuracy's place.")
    if grouped.tests:
        notes.append(
            f"{MARKS['win']} or {MARKS['loss']}: {grouped.methods[0]} is significantly better, or "
            f"worse, at {LEVEL}, by the corrected t-test and after Holm's correction in each row."
            + " The p-value is in brackets."
            * p_values
        )
    errors = {
        f"{c.method} failed on {c.dataset}: {c.metrics['error']}"
        for c in cells
        if "error" in c.metrics
    }
    rows: list[list[Value]] = [
        [*task, *with_best([value(task, m) for m in grouped.methods])] for task in grouped.tasks
    ]
    return Table(
        name="accuracy",
        title="Accuracy",
        columns=["Data", *grouped.swept, *grouped.methods],
        rows=rows,
        notes=[*notes, grouped.budget_note],
        findings=sorted(errors),
    )


def significance_table(grouped: Grouped) -> Table:
    return Table(
        name="significance",
        title=f"Paired t-tests of {grouped.methods[0]} against each other method",
        columns=["Data", *grouped.swept, "Against", "Lead", "Plain p", "Corrected p", "After Holm"],
        rows=[
            [
                *task,
                rival,
                f"{100 * t.lead:.2f}",
                *map(p_text, (t.plain, t.corrected.p_value, t.adjusted)),
            ]
            for (task, rival), t in grouped.tests.items()
        ],
        notes=[
            "The lead is in points. The corrected test is Nadeau and Bengio's, for folds that "
            "share training rows. Over seeds on one test split it is the plain test, which says "
            "nothing about other test rows.",
            grouped.budget_note,
        ],
    )


def tables_across_datasets(grouped: Grouped, folder: Path | None) -> list[Table]:
    """A data set counts once, with the mean over its swept values, and only if it is whole."""
    means: dict[str, list[Any]] = {}
    for (dataset, *_), by_method in grouped.tasks.items():
        row = [np.mean(scores_of(cells) or np.nan) for cells in by_method.values()]
        means.setdefault(dataset, []).append(row)
    scores = np.array([np.mean(rows, axis=0) for rows in means.values()])
    scores = scores[~np.isnan(scores).any(axis=1)]
    if min(scores.shape) < 2:
        return []
    table = rank_table(grouped.methods, scores, folder)
    return [dataclasses.replace(table, notes=[*table.notes, grouped.budget_note])]
