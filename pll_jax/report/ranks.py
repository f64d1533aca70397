"""Methods across data sets: ranks, Friedman's and Wilcoxon's tests, and Demšar's diagram."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax.metrics import significance
from pll_jax.report.canvas import saved_figure
from pll_jax.report.table import Table, p_text

_FIGURE = "figures/ranks.png"


def rank_table(methods: Sequence[str], scores: np.ndarray, folder: Path | None) -> Table:
    """`scores` is ``[data sets, methods]``. With a `folder`, the diagram is drawn too."""
    ranks, gap = significance.average_ranks(scores), significance.critical_difference(*scores.shape)
    plain = [significance.wilcoxon(scores[:, 0], column) for column in scores.T[1:]]
    pairs = zip(plain, significance.holm(plain), strict=True)
    tests = [["", ""], *([p_text(p), p_text(adjusted)] for p, adjusted in pairs)]
    order = np.argsort(ranks, kind="stable")
    notes = [
        f"Ranks of the mean scores on {len(scores)} data sets, where 1 is the best. The p-values "
        f"are those of Wilcoxon's signed-rank test against {methods[0]}.",
        f"Nemenyi's critical difference at {significance.LEVEL} is {gap:.2f}.",
    ]
    if len(methods) > 2:
        p_value = significance.friedman(scores)
        notes.append(f"Friedman's test that all rank alike has p = {p_value:.3g}.")
    if len(scores) < 6:
        notes.append("With fewer than six data sets, Wilcoxon's test cannot reach 0.05.")
    if folder:
        _plot_ranks(folder / _FIGURE, methods, ranks, gap)
    caption = "Average ranks. A bar joins methods that lie within the critical difference (CD)."
    return Table(
        name="ranks",
        title="Ranks across the data sets",
        columns=["Method", "Average rank", "p", "p after Holm"],
        rows=[[methods[at], f"{ranks[at]:.2f}", *tests[at]] for at in order],
        notes=notes,
        figures=[(_FIGURE, caption)] * bool(folder),
    )


def alike_groups(ranks: np.ndarray, gap: float) -> list[tuple[float, float]]:
    """The ends of each longest run of ranks that lie within `gap`."""
    reach = {float(ranks[ranks < low + gap].max()): float(low) for low in np.sort(ranks)[::-1]}
    return sorted(
        (low, high) for high, low in reach.items() if (ranks >= low)[ranks <= high].sum() > 1
    )


def _plot_ranks(path: Path, methods: Sequence[str], ranks: np.ndarray, gap: float) -> None:
    groups, count, order = alike_groups(ranks, gap), len(methods), np.argsort(ranks, kind="stable")
    half, top = (count + 1) // 2, 0.5 * len(groups) + 1
    numbers: list[Any] = [["method", "average_rank", "critical_difference"]]
    numbers += [[methods[at], ranks[at], gap] for at in order]
    with saved_figure(path, width=6.5, height=1.1 + 0.22 * (top + half), numbers=numbers) as figure:
        axes = figure.add_subplot(xlim=(1, count), ylim=(top + half - 0.5, 0), yticks=[])
        axes.set_xticks(range(1, count + 1, 1 + count // 16))
        ruler = axes.inset_axes((0, 1 + 1.7 / (top + half), min(gap / (count - 1), 1), 1e-3))
        ruler.set(xticks=[0, 1], xticklabels=[], yticks=[])
        ruler.set_title(f"CD = {gap:.2f}", loc="left", fontsize=9, pad=3)
        axes.xaxis.tick_top()
        axes.spines[["left", "right", "bottom"]].set_visible(False)
        for place, at in enumerate(order):
            x, side = (1, "right") if place < half else (count, "left")
            y = top + min(place, count - 1 - place)
            elbow = [ranks[at], ranks[at], x], [0, y, y]
            axes.plot(*elbow, color="0.3", linewidth=0.8, clip_on=False)
            axes.text(x, y, f" {methods[at]} ({ranks[at]:.2f}) ", ha=side, va="center")
        for place, ends in enumerate(groups, start=1):
            axes.plot(ends, [0.5 * place] * 2, color="black", linewidth=3, clip_on=False)
