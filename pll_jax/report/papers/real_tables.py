"""Tables 1, 3 and 4 of the MGPLL paper, on the data whose candidate sets are real."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pll_jax.metrics.significance import tally
from pll_jax.report.papers import published
from pll_jax.report.papers.results import ABSENT, NOT_RUN, Results, judge, sentence
from pll_jax.report.table import Table, Value, with_best
from pll_jax.studies.papers import ABLATIONS, AS_PRINTED, DEPARTURES, REAL_SETS, RIVALS, WIDE

# Each row's data set and metric.
_ROWS = {
    "FG-NET": ("fgnet", "fold_accuracies"),
    "FG-NET (MAE3)": ("fgnet", "fold_mae3"),
    "FG-NET (MAE5)": ("fgnet", "fold_mae5"),
    **{title: (name, "fold_accuracies") for name, title in REAL_SETS.items()},
}
# The other reading of those rows, which stands beside them.
_AT_MOST = {"FG-NET (MAE3)": ("3", "fold_within3"), "FG-NET (MAE5)": ("5", "fold_within5")}
_FACTS = ("examples", "features", "classes", "mean_candidates")
_NOTES = (
    "Cross-validated accuracy, with the deviation over folds.",
    "• or ◦: MGPLL is significantly better, or worse (paired t-test at 0.05).",
    "Our MGPLL is the stable objective, which is not the paper's.",
    "MAE3 and MAE5 count an age that is less than 3, or 5, years off, as the paper defines them.",
)
_INFERENCE = (
    "The rows marked at most also count an age that is exactly 3, or 5, years off (within3 and "
    "within5). The published figures fit that rule better, which is our inference; the paper's "
    "claims are judged by its own definition."
)
_WIDE_CAVEAT = (
    "The wide grid adds two stronger weight decays, and its rows are means of three seeds. We "
    "widened it after seeing FG-NET's scores, and the rivals had no such second chance, so those "
    "rows are optimistic and no claim is judged by them."
)


class _Comparison(NamedTuple):
    """MGPLL against another column, in one row."""

    row: str
    column: str
    lead: float
    outcome: str


def characteristics(results: Results) -> Table:
    def shown(examples: int, features: int, classes: int, mean_candidates: float) -> list[str]:
        return [f"{examples:,}", str(features), str(classes), f"{mean_candidates:.2f}"]

    rows: list[list[Value]] = []
    for dataset, title in REAL_SETS.items():
        facts = results.datasets.get(dataset)
        missing = ABSENT if results.is_absent(dataset) else NOT_RUN
        rows.append(
            [title, "ours", *(shown(*(facts[name] for name in _FACTS)) if facts else [missing])]
        )
        rows.append([title, "published", *shown(*published.MGPLL_1[dataset])])
    return Table(
        name="mgpll_1",
        title="MGPLL, Table 1: the real data sets",
        columns=["Data", "Source", "Examples", "Features", "Classes", "Candidates"],
        rows=rows,
        notes=["Prepared by Min-Ling Zhang. Candidates is the mean size of the candidate sets."],
    )


def accuracies(results: Results) -> Table:
    table, comparisons = _against_mgpll(results, list(RIVALS.values()), published.MGPLL_3)
    ahead = [f"{c.column} on {c.row}" for c in comparisons if c.lead < 0]
    losses = [f"{c.column} on {c.row}" for c in comparisons if c.outcome == "loss"]
    counts = (
        f"Win/tie/loss is {tally([c.outcome for c in comparisons])}, against 27/8/0 in the paper."
    )
    return dataclasses.replace(
        table,
        name="mgpll_3",
        title="MGPLL, Table 3: accuracy on the real data sets",
        rows=[shown for row in table.rows for shown in _with_wide_grid(results, row)],
        notes=[*table.notes, _WIDE_CAVEAT],
        findings=[
            *judge(
                "MGPLL is the best method on every data set",
                [
                    all(d.lead >= 0 for d in comparisons if d.row == row)
                    for row in {d.row for d in comparisons}
                ],
                "rows",
                sentence("Ahead of it:", ahead),
            ),
            *judge(
                "MGPLL is never significantly worse",
                [c.outcome != "loss" for c in comparisons],
                "comparisons",
                f"{counts} {sentence('It loses to', losses)}",
            ),
        ],
    )


def ablation(results: Results) -> Table:
    printed = {row: published.MGPLL_3[row][:1] + published.MGPLL_4[row] for row in _ROWS}
    table, comparisons = _against_mgpll(results, list(ABLATIONS.values()), printed)
    return dataclasses.replace(
        table,
        name="mgpll_4",
        title="MGPLL, Table 4: ablation",
        notes=[
            *table.notes,
            "Each variant takes the settings that the full model selected.",
            "The published deviation of 42.0 is as the paper prints it.",
        ],
        findings=[
            *judge(
                "dropping any term makes MGPLL worse",
                [c.lead > 0 for c in comparisons],
                "comparisons",
                f"The full model's win/tie/loss is {tally([c.outcome for c in comparisons])}.",
            ),
            *_mean_changes(comparisons),
        ],
    )


def departures(results: Results) -> Table:
    table, comparisons = _against_mgpll(results, [*DEPARTURES.values(), AS_PRINTED], {})
    return dataclasses.replace(
        table,
        name="mgpll_departures",
        title="MGPLL: the stable objective, its two corrections, and Algorithm 1 as printed",
        findings=_mean_changes(comparisons),
    )


def _with_wide_grid(results: Results, row: Sequence[Value]) -> list[Sequence[Value]]:
    """A row of Table 3, and after each of ours on FG-NET, MGPLL's score with the wide grid."""
    title, source = map(str, row[:2])
    dataset, metric = _ROWS[title]
    if dataset != "fgnet" or source == "published" or results.is_absent(dataset):
        return [row]
    score = results.score((dataset, WIDE), metric if source == "ours" else _AT_MOST[title][1])
    return [row, [title, f"{source}, wide grid", score, *[""] * len(RIVALS)]]


def _against_mgpll(
    results: Results, columns: Sequence[str], printed: Mapping[str, Sequence[published.Printed]]
) -> tuple[Table, list[_Comparison]]:
    rows: list[list[Value]] = []
    comparisons = []
    for row, (dataset, metric) in _ROWS.items():
        leader, others = (dataset, "MGPLL"), {title: (dataset, title) for title in columns}
        readings = {"ours": metric}
        if row in printed and row in _AT_MOST:
            readings[f"ours, at most {_AT_MOST[row][0]}"] = _AT_MOST[row][1]
        for source, name in readings.items():
            scores = [results.score(at, name, leader=leader) for at in (leader, *others.values())]
            values = [ABSENT] if results.is_absent(dataset) else with_best(scores)
            rows.append([row, source, *values])
        if row in printed:
            rows.append([row, "published", *map(published.score, printed[row])])
        for title, place in others.items():
            if outcome := results.outcome(leader, place, metric):
                lead = np.subtract(results.values(leader, metric), results.values(place, metric))
                comparisons.append(_Comparison(row, title, float(lead.mean()), outcome))
    titles = ["Data", "Source", "MGPLL", *columns]
    notes = [*_NOTES, *[_INFERENCE] * bool(printed)]
    return Table(name="", title="", columns=titles, rows=rows, notes=notes), comparisons


def _mean_changes(comparisons: Sequence[_Comparison]) -> list[str]:
    changes: dict[str, list[float]] = {}
    for c in comparisons:
        if c.row in REAL_SETS.values():
            changes.setdefault(c.column, []).append(-100 * c.lead)
    items = [f"{column} {np.mean(values):+z.1f}" for column, values in changes.items()]
    return [sentence("Mean change in accuracy from the full model, in points:", items)] * bool(
        items
    )
