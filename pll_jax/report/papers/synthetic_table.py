"""Table 2 and Figure 2 of the MGPLL paper, on UCI data with synthetic candidate sets."""

import itertools

from pll_jax.metrics.significance import tally
from pll_jax.report.curves import plot_accuracy_curves
from pll_jax.report.papers import published
from pll_jax.report.papers.results import ABSENT, NOT_RUN, Results, judge
from pll_jax.report.table import Table, Value, with_best
from pll_jax.studies.papers import COUPLED, COUPLED_LEVELS, LIKELIHOODS, RIVALS, SETTINGS, UCI_SETS

_RIVALS = list(RIVALS.values())
_FIGURE = (
    "figures/coupled_noise.png",
    "Figure 2: accuracy as the coupled label becomes likelier. The paper gives no numbers for it.",
)

# The outcomes of MGPLL's t-tests, by setting and rival.
Outcomes = dict[str, dict[str, list[str]]]


def wins_ties_losses(results: Results) -> Table:
    outcomes: Outcomes = {name: {rival: [] for rival in _RIVALS} for name in (*SETTINGS, "Total")}
    for dataset, rival, setting, level in (place for place in results.at if place[1] in _RIVALS):
        leader = dataset, "MGPLL", setting, level
        if outcome := results.outcome(leader, (dataset, rival, setting, level)):
            outcomes[setting][rival].append(outcome)
            outcomes["Total"][rival].append(outcome)
    rows: list[list[Value]] = []
    for (setting, ours), theirs in zip(outcomes.items(), published.MGPLL_2, strict=True):
        rows.append([setting, "ours", *(tally(o) if o else NOT_RUN for o in ours.values())])
        rows.append([setting, "published", *theirs, ""])
    rows += [[dataset, "ours", ABSENT] for dataset in UCI_SETS if results.is_absent(dataset)]
    return Table(
        name="mgpll_2",
        title="MGPLL, Table 2: win/tie/loss against each method on synthetic candidates",
        columns=["Setting", "Source", *_RIVALS],
        rows=rows,
        notes=[
            "Paired t-tests at 0.05 over the folds, on ecoli, vehicle, segment and satimage.",
            "Every method has its fixed defaults: quantile scaling for MGPLL, else z-scores.",
            "MGPLL is the stable objective, which is "
            "not the paper's, with the unconditional noise generator in settings I to III.",
        ],
        findings=_findings(outcomes),
        figures=_draw_figure(results),
    )


def likelihoods(results: Results) -> Table:
    rows: list[list[Value]] = []
    for dataset, level in itertools.product(UCI_SETS, COUPLED_LEVELS):
        places = [(dataset, label, COUPLED, level) for label in LIKELIHOODS]
        scores = [results.score(place, "fold_accuracies", leader=places[1]) for place in places]
        rows.append(
            [
                dataset,
                f"{level:g}",
                *([ABSENT] if results.is_absent(dataset) else with_best(scores)),
            ]
        )
    return Table(
        name="mgpll_likelihood",
        title="MGPLL: weighing each candidate by the likelihood of the set, on coupled labels",
        columns=["Data", "epsilon", *LIKELIHOODS],
        rows=rows,
        notes=[
            "Cross-validated accuracy in setting IV, with the deviation over folds.",
            "Likelihood is target=likelihood, and no advn drops the critic of the noise generator.",
            "• or ◦: Likelihood is significantly better, or worse (paired t-test at 0.05).",
        ],
    )


def _findings(outcomes: Outcomes) -> list[str]:
    total, coupled = outcomes["Total"], outcomes[COUPLED]
    return [
        *judge(
            "MGPLL is never significantly worse than PALOC, CLPL or PL-SVM",
            [
                outcome != "loss"
                for rival in ("PALOC", "CLPL", "PL-SVM")
                for outcome in total[rival]
            ],
            "comparisons",
        ),
        *judge(
            "MGPLL significantly beats each rival on most of the sets",
            [2 * total[r].count("win") > len(total[r]) for r in _RIVALS[:-1] if total[r]],
            "rivals in the paper's table",
        ),
        *judge(
            "with coupled labels MGPLL is never significantly worse than any method",
            [outcome != "loss" for rival in _RIVALS for outcome in coupled[rival]],
            "comparisons",
        ),
    ]


def _draw_figure(results: Results) -> list[tuple[str, str]]:
    def curve(dataset: str, method: str) -> dict[float, list[float]]:
        levels = results.scope.noise_levels
        points = {level: results.values((dataset, method, COUPLED, level)) for level in levels}
        return {level: values for level, values in points.items() if values}

    panels = {name: {m: curve(name, m) for m in ("MGPLL", *_RIVALS)} for name in UCI_SETS}
    panels = {name: curves for name, curves in panels.items() if any(curves.values())}
    if not panels:
        return []
    plot_accuracy_curves(results.folder / _FIGURE[0], panels, xlabel="epsilon")
    return [_FIGURE]
