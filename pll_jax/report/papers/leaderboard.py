"""Every method for tables on the data whose candidate sets are real, with one budget for all."""

import numpy as np

from pll_jax.metrics.significance import average_ranks
from pll_jax.report.page import write_report
from pll_jax.report.papers.results import Results
from pll_jax.report.study import analyse
from pll_jax.report.table import Score, Table, Value, with_best
from pll_jax.studies.papers import LEADERBOARD_SETS, NAMES

# auto has a search of its own, and the supervised bound sees the true labels.
_UNRANKED = ("auto", "Supervised")
_RANKED = [method for method in NAMES.values() if method not in _UNRANKED]


def accuracies(results: Results) -> Table:
    absent = [name for name in LEADERBOARD_SETS if results.is_absent(name)]
    datasets = [name for name in LEADERBOARD_SETS if name not in absent]
    scores = {place: results.score(place, "fold_accuracies") for place in results.at}
    for name in datasets:
        flagged = with_best([scores[name, method] for method in _RANKED])
        scores |= {(name, method): score for method, score in zip(_RANKED, flagged, strict=True)}
    whole = [n for n in datasets if all(isinstance(scores[n, m], Score) for m in _RANKED)]
    means = [[np.mean(results.values((name, method))) for method in _RANKED] for name in whole]
    ranks = dict(zip(_RANKED, average_ranks(np.array(means)), strict=True)) if whole else {}

    rows: list[list[Value]] = []
    for method in [*sorted(_RANKED, key=lambda method: ranks.get(method, 0)), *_UNRANKED]:
        times = [s for name in whole for s in results.values((name, method), "train_seconds")]
        rank = f"{ranks[method]:.1f}" if method in ranks else ""
        seconds = f"{np.mean(times):.0f}" if times else ""
        rows.append([method, *(scores[name, method] for name in datasets), rank, seconds])
    ranked_on = ", ".join(LEADERBOARD_SETS[name] for name in whole)
    return Table(
        figures=_write_study(results, whole) if whole else [],
        name="leaderboard",
        title="Leaderboard: every method on the real data sets",
        columns=[
            "Method",
            *(LEADERBOARD_SETS[name] for name in datasets),
            "Average rank",
            "Seconds",
        ],
        rows=rows,
        notes=[
            "Cross-validated accuracy, with the deviation over folds.",
            *[f"The rank and the time are means over {ranked_on}."] * bool(whole),
            "The time is that of training the folds' final models, and for auto of its search too.",
            "auto has a larger search, and the supervised bound has the true labels, so neither is "
            "ranked. CausalPLL and mixture_vae have PRODEN's hidden layers and steps, and choose "
            "their input dropout. mixture_vae has one start and a classification_weight of 30.",
            *(f"{LEADERBOARD_SETS[name]} is absent or unreadable." for name in absent),
        ],
    )


def _write_study(results: Results, datasets: list[str]) -> list[tuple[str, str]]:
    """The ranked methods as an ordinary study, with its results.csv, its tests and its diagram."""
    ranked = [r for name in datasets for method in _RANKED for r in results.at[name, method]]
    folder = results.folder / "leaderboard"
    write_report(folder, "Leaderboard", tables := analyse(ranked, folder))
    return [(f"leaderboard/{path}", caption) for table in tables for path, caption in table.figures]
