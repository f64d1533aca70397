"""A comparison of methods on one task: its figures, and its tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax.metrics.significance import LEVEL, paired_t_test, tally
from pll_jax.report.formats import to_text
from pll_jax.report.page import write_report
from pll_jax.report.study import analyse
from pll_jax.report.study_tables import budget_note
from pll_jax.report.table import MARKS, Score, Table, Value, with_best
from pll_jax.studies.cells import Result
from pll_jax.studies.scores import Metrics, over_seeds, paired_scores


def write_comparison(results: Sequence[Result], folder: Path) -> tuple[Metrics, str]:
    """Writes the tables and the report of methods on one task. Returns their metrics and text."""
    metrics = comparison_metrics(results)
    table = comparison_table(metrics)
    criteria = [criteria_table(metrics)] if metrics["folds"] else []
    write_report(folder, table.title, [table, *criteria, *analyse(results, folder)])
    return metrics, to_text(table)


def comparison_metrics(results: Sequence[Result]) -> Metrics:
    methods = {}
    for name in dict.fromkeys(result.method for result in results):
        runs = [result.metrics for result in results if result.method == name]
        failed = [run for run in runs if "error" in run]
        methods[name] = failed[0] if failed else over_seeds(runs)
    scores = {name: paired_scores(m) for name, m in methods.items() if "error" not in m}
    for name, ours in scores.items():
        methods[name]["t_tests"] = {
            rival: paired_t_test(ours, theirs)._asdict()
            for rival, theirs in scores.items()
            # Seeds that change neither method's score are one observation, not several.
            if rival != name
            and ("fold_covering_rates" in methods[name] or np.ptp(ours) or np.ptp(theirs))
        }
    first, finished = results[0].cell, next((methods[name] for name in scores), {})
    return {
        "methods": methods,
        "dataset": first.dataset.name,
        "candidates": first.identity["candidates"],
        "folds": first.identity.get("folds"),
        "seeds": list(dict.fromkeys(result.seed for result in results)),
        "trials": {result.method: result.cell.plan.count_trials() for result in results},
        **{n: finished[n] for n in ("mean_candidates", "versions", "device") if n in finished},
    }


def comparison_table(metrics: Mapping[str, Any]) -> Table:
    results = metrics["methods"]
    finished = {name: result for name, result in results.items() if "error" not in result}
    leader = next(iter(finished), None)
    tests = finished[leader]["t_tests"] if leader else {}
    is_tested = any(result["t_tests"] for result in finished.values())
    marks = {name: MARKS.get(test["outcome"], "") for name, test in tests.items()}
    scores = [Score.of(paired_scores(m), marks.get(name, "")) for name, m in finished.items()]
    shown = dict(zip(finished, with_best(scores), strict=True))

    def row(name: str) -> list[Value]:
        if name not in finished:
            return [name, f"failed: {results[name]['error']}"]
        outcomes = [test["outcome"] for test in finished[name]["t_tests"].values()]
        seconds = f"{finished[name]['train_seconds']:.1f}"
        return [name, shown[name], seconds, *([tally(outcomes)] if is_tested else [])]

    is_labelled = all("test_accuracy" in result for result in finished.values())
    score = "Accuracy" if is_labelled else "Covering rate"
    seeds = len(metrics["seeds"])
    splits = f"{metrics['folds']} folds" if metrics["folds"] else "the test split"
    notes = [f"{score} in percent, over {splits}{f' and {seeds} seeds' if seeds > 1 else ''}."]
    if finished:
        notes.append(f"A training row has {metrics['mean_candidates']:.2f} candidates on average.")
    notes.append(budget_note(metrics["trials"].items()))
    if is_tested:
        notes.append(
            f"Win/tie/loss counts paired t-tests at {LEVEL} against each other method. "
            f"{MARKS['win']} or {MARKS['loss']}: {leader} is significantly better, or worse."
        )
    if any(len(result["t_tests"]) < len(finished) - 1 for result in finished.values()):
        notes.append("A t-test needs several folds, or several seeds that change a score.")
    return Table(
        name="comparison",
        title=f"Methods on {metrics['dataset']}",
        columns=["Method", score, "Training (s)", *(["Win/tie/loss"] if is_tested else [])],
        rows=[row(name) for name in results],
        decimals=2,
        notes=notes,
    )


def criteria_table(metrics: Mapping[str, Any]) -> Table:
    """For a comparison by cross-validation."""
    return Table(
        name="criteria",
        title="Scores that need no true labels",
        columns=["Method", "Covering rate", "Approximated accuracy", "Calibrated loss"],
        rows=[
            [
                name,
                Score(m["covering_rate"]),
                Score(m["approximated_accuracy"]),
                f"{m['calibrated_loss']:.3f}",
            ]
            for name, m in metrics["methods"].items()
            if "error" not in m
        ],
        decimals=2,
        notes=[
            "The covering rate is the share of predictions that are candidates, so the accuracy is "
            "no higher. Approximated accuracy favours overconfident methods. Lower loss is better.",
            budget_note(metrics["trials"].items()),
        ],
    )
