"""Table 1 and Figure 2 of the CausalPLL paper, and the ablation that it lacks."""

import itertools
from collections.abc import Sequence

import numpy as np

from pll_jax.data.dataset import Dataset
from pll_jax.models.loading import load_model
from pll_jax.report.latents import plot_interventions, plot_latent_tsne
from pll_jax.report.papers import published
from pll_jax.report.papers.results import ABSENT, Results, judge, sentence
from pll_jax.report.table import Score, Table, Value, with_best
from pll_jax.studies.papers import (
    CONV_SET,
    CONV_TAUS,
    IMAGE_SETS,
    NAMES,
    ON_IMAGES,
    SMALL_KMNIST,
    TAUS,
    WITH_CONV,
    WITHOUT,
    conv_label,
)

_METHODS = list(ON_IMAGES.values())
_PROBES = {
    "z1_class_accuracy": "Class in z1",
    "z1_all_units_class_accuracy": "With its inactive units",
    "z2_class_accuracy": "Class in z2",
    "decoded_class_accuracy": "Decoded",
}
_FIGURES = (
    ("figures/interventions.png", "Figure 2, right: each row keeps z1, and each column sets y."),
    (
        "figures/latent_tsne.png",
        "Figure 2, left: t-SNE of the latent code on Fashion-MNIST at tau = 16.",
    ),
)


def accuracies(results: Results) -> Table:
    rows: list[list[Value]] = []
    means: dict[tuple[str, float], list[float]] = {}
    for (dataset, title), (position, tau) in itertools.product(IMAGE_SETS.items(), enumerate(TAUS)):
        networks = {"ours": (_METHODS, NAMES["supervised"])}
        if dataset == CONV_SET and tau in CONV_TAUS and not results.scope.quick:
            networks["ours, conv"] = list(map(conv_label, WITH_CONV)), conv_label("supervised")
        for source, (methods, bound) in networks.items():
            sets, scores = _measured(results, dataset, tau, methods, bound)
            found = [score.mean for score in scores[: len(_METHODS)] if isinstance(score, Score)]
            name = title + source.removeprefix("ours")
            means |= {(name, tau): found} if len(found) == len(_METHODS) else {}
            source += ", not comparable" * (dataset == SMALL_KMNIST)
            values = [ABSENT] if results.is_absent(dataset) else [sets, *scores]
            rows.append([title, f"{tau:g}", source, *values])
        if printed := published.CAUSALPLL_1.get(dataset):
            *theirs, bound_score = (
                published.score(by_tau[position]) for by_tau in printed.values()
            )
            rows.append([title, f"{tau:g}", "published", "", *theirs, "", bound_score])
    return Table(
        name="causalpll_1",
        title="CausalPLL, Table 1: images with instance-dependent candidates",
        columns=[
            "Data",
            "tau",
            "Source",
            "Candidates",
            *(NAMES[m] for m in WITH_CONV),
            "Supervised",
        ],
        rows=rows,
        decimals=2,
        notes=[
            _accuracy_note(results),
            "• or ◦: CausalPLL is significantly better, or worse (paired t-test at 0.05).",
            "The paper's networks and the sizes of its candidate sets are unknown, so its task may "
            "be easier or harder. Our rows use one perceptron, the supervised bound too.",
            "The defaults that all rows share are the best of eleven trials with CausalPLL. The "
            "manual's page on the baselines says what as many trials give PRODEN and VALEN.",
            "The conv rows use --preset=conv and the first seed. There CausalPLL has the set loss, "
            "which its paper lacks. CausalPLL+ is a later method, and no claim is judged by it.",
            "The 8,000/2,000 rows split KMNIST's 10,000 test images.",
        ],
        findings=_findings(means),
        figures=_draw_latents(results),
    )


def ablation(results: Results) -> Table:
    rows: list[list[Value]] = []
    full, changes = (CONV_SET, _METHODS[0]), []
    for label in (_METHODS[0], *WITHOUT):
        place = CONV_SET, label
        score = results.score(place, "test_accuracy", leader=full)
        rows.append([label, *([ABSENT] if results.is_absent(CONV_SET) else [score])])
        if runs := results.values(place, "latents"):
            units = f"{np.mean([run['z1_active_units'] for run in runs]):.1f}"
            rows[-1] += [units, *(Score.of([run[name] for run in runs]) for name in _PROBES)]
        if label in WITHOUT and (outcome := results.outcome(full, place, "test_accuracy")):
            changes.append((label, outcome))
    return Table(
        name="causalpll_ablation",
        title="CausalPLL: each term of Eq. 7 left out",
        columns=["Objective", "Accuracy", "Active units of z1", *_PROBES.values()],
        rows=rows,
        decimals=2,
        notes=[
            f"Fashion-MNIST at tau = {TAUS[0]:g}, on the perceptron.",
            _accuracy_note(results),
            "• or ◦: the full objective is significantly better, or worse (paired t-test at 0.05).",
            "The class in a code is the accuracy of a linear probe on test images. Decoded is how "
            "often the model sees the class that was set in a decoded image.",
        ],
        findings=judge(
            "leaving out any term makes CausalPLL significantly less accurate",
            [outcome == "win" for _, outcome in changes],
            "variants",
            sentence("Less accurate:", [label for label, outcome in changes if outcome == "win"]),
        ),
    )


def _accuracy_note(results: Results) -> str:
    seeds = ", ".join(map(str, results.scope.seeds_for(3)))
    return f"Test accuracy, with the deviation over seeds {seeds}."


def _draw_latents(results: Results) -> list[tuple[str, str]]:
    """Figure 2 takes the data and the model. Without them, what was drawn earlier stays."""
    shown = results.at["fashion_mnist", _METHODS[0], TAUS[0]][0]
    for plot, (path, _) in zip((plot_interventions, plot_latent_tsne), _FIGURES, strict=True):
        is_due = not (shown.reused and (results.folder / path).exists())
        if is_due and shown.folder and isinstance(shown.cell.dataset, Dataset):
            plot(results.folder / path, load_model(shown.folder), shown.cell.dataset)
    return [figure for figure in _FIGURES if (results.folder / figure[0]).exists()]


def _measured(
    results: Results, dataset: str, tau: float, methods: Sequence[str], bound: str
) -> tuple[str, list[Value]]:
    """The mean size of the candidate sets, and the score in each column."""
    places = [(dataset, method, tau) for method in methods]
    scores = [results.score(place, "test_accuracy", leader=places[0]) for place in places]
    sizes = [size for place in places for size in results.values(place, "mean_candidates")]
    blanks, top = [""] * (len(WITH_CONV) - len(methods)), (dataset, bound, TAUS[0])
    shown = [*with_best(scores), *blanks, results.score(top, "test_accuracy")]
    return f"{np.mean(sizes):.2f}" if sizes else "", shown


def _findings(means: dict[tuple[str, float], list[float]]) -> list[str]:
    """`means` has CausalPLL's first, in each row that is whole."""
    leads = {row: ours - max(others) for row, (ours, *others) in means.items()}
    winners = [
        f"{_METHODS[np.argmax(means[row])]} on {row[0]} at tau = {row[1]:g}"
        for row, lead in leads.items()
        if lead < 0
    ]
    return [
        *judge(
            "CausalPLL is comparable to the baselines, which we take as within a point of the best",
            [lead > -0.01 for lead in leads.values()],
            "rows",
            sentence("A baseline is first:", winners),
        ),
        *judge(
            "CausalPLL beats them when the candidate sets are hardest",
            [lead > 0 for (_, tau), lead in leads.items() if tau == TAUS[-1]],
            "rows at tau = 64",
        ),
    ]
