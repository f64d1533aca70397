"""Table 1 and Figure 2 of the CausalPLL paper."""

import numpy as np

from pll_jax.data.dataset import Dataset
from pll_jax.models.loading import load_model
from pll_jax.report.latents import plot_interventions, plot_latent_tsne
from pll_jax.report.papers import published
from pll_jax.report.papers.results import ABSENT, Results, judge, sentence
from pll_jax.report.table import Score, Table, Value, with_best
from pll_jax.studies.papers import IMAGE_SETS, ON_IMAGES, SMALL_KMNIST, TAUS

_METHODS = list(ON_IMAGES.values())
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
    for dataset, title in IMAGE_SETS.items():
        for position, tau in enumerate(TAUS):
            labels = [title, f"{tau:g}"]
            source = "ours, not comparable" if dataset == SMALL_KMNIST else "ours"
            sets, scores = _measured(results, dataset, tau)
            rows.append(
                [*labels, source, *([ABSENT] if results.is_absent(dataset) else [sets, *scores])]
            )
            if printed := published.CAUSALPLL_1.get(dataset):
                theirs = [published.score(by_tau[position]) for by_tau in printed.values()]
                rows.append([*labels, "published", "", *theirs])
                found = [score.mean for score in scores[:-1] if isinstance(score, Score)]
                means |= {(title, tau): found} if len(found) == len(_METHODS) else {}
    seeds = ", ".join(map(str, results.scope.seeds_for(images=True)))
    return Table(
        name="causalpll_1",
        title="CausalPLL, Table 1: images with instance-dependent candidates",
        columns=["Data", "tau", "Source", "Candidates", *_METHODS, "Supervised"],
        rows=rows,
        decimals=2,
        notes=[
            f"Test accuracy, with the deviation over seeds {seeds}.",
            "• or ◦: CausalPLL is significantly better, or worse (paired t-test at 0.05).",
            "The paper's networks and the sizes of its candidate sets are unknown, so its task may "
            "be easier or harder. All of ours use one perceptron, the supervised bound too.",
            "The 8,000/2,000 rows split KMNIST's 10,000 test images.",
        ],
        findings=_findings(means),
        figures=_draw_latents(results),
    )


def _draw_latents(results: Results) -> list[tuple[str, str]]:
    """Figure 2 takes the data and the model. Without them, what was drawn earlier stays."""
    shown = results.at["fashion_mnist", _METHODS[0], TAUS[0]][0]
    for plot, (path, _) in zip((plot_interventions, plot_latent_tsne), _FIGURES, strict=True):
        is_due = not (shown.reused and (results.folder / path).exists())
        if is_due and shown.folder and isinstance(shown.cell.dataset, Dataset):
            plot(results.folder / path, load_model(shown.folder), shown.cell.dataset)
    return [figure for figure in _FIGURES if (results.folder / figure[0]).exists()]


def _measured(results: Results, dataset: str, tau: float) -> tuple[str, list[Value]]:
    """The mean size of the candidate sets, and the score of each method."""
    places = [(dataset, method, tau) for method in _METHODS]
    scores = [results.score(place, "test_accuracy", leader=places[0]) for place in places]
    bound = results.score((dataset, "Supervised", TAUS[0]), "test_accuracy")
    sizes = [size for place in places for size in results.values(place, "mean_candidates")]
    return f"{np.mean(sizes):.2f}" if sizes else "", [*with_best(scores), bound]


def _findings(means: dict[tuple[str, float], list[float]]) -> list[str]:
    """`means` has CausalPLL's first, in each row that is whole and has a published twin."""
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
            "data sets at tau = 64",
        ),
    ]
