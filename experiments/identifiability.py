"""Measures how well the VAEs recover known factors, or on images how well interventions work.

python -m experiments.identifiability --factors=5 --q=0.3
python -m experiments.identifiability --dataset=fashion_mnist --tau=16

The same command again resumes the run.
"""

from __future__ import annotations

import dataclasses
import functools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import flags

import pll_jax
from pll_jax import cli, report

FLAGS = flags.FLAGS

# The ELBO of z2 weighs about as much as the classifier, with mixture_vae's decoder and rate.
Z2_ELBO = {
    "z2_reconstruction_weight": 100.0,
    "kl_z2_weight": 100.0,
    "num_components": 10,
    "decoder_hidden": (64,),
    "learning_rate": 1e-2,
    **dict.fromkeys(["input_dropout", "hidden_dropout", "weight_decay"], 0.0),
}
# Each is a method with some of its settings fixed.
MODELS: dict[str, tuple[str, dict]] = {
    "vae": ("mixture_vae", {"prior": "standard"}),
    "causalpll": ("causalpll", {}),
    "causalpll_no_ratio": ("causalpll", {"variance_ratio_weight": 0.0}),
    "causalpll_z2_decoder": ("causalpll", {"z2_reconstruction_weight": 1.0}),
    "causalpll_z2_elbo": ("causalpll", Z2_ELBO),
    "mixture_vae": ("mixture_vae", {}),
}
# It shares no weights, architecture or candidate sets with the models that it scores.
JUDGE = {"backbone": "conv", "hidden": (), "min_epochs": 5, "min_steps": 300, "shift": 1}
MOST_STYLES = 1000


def define_flags() -> None:
    cli.define_flags("method", dataset="factors")
    flags.DEFINE_integer("factors", 5, "Latent factors of the synthetic data.", lower_bound=1)
    flags.DEFINE_integer("rows", 20_000, "Its training rows.", lower_bound=10)
    flags.DEFINE_list("models", None, f"Among {', '.join(MODELS)}. On images, two by default.")


def list_cells() -> list[pll_jax.Cell]:
    is_synthetic = FLAGS.dataset == "factors"
    drawing = ("candidates", "generator", "tau", "p", "r", "epsilon", "partners")
    for name in (*(drawing if is_synthetic else ("factors", "rows")), "encoder"):
        if FLAGS[name].present:
            raise pll_jax.InputError(f"--{name} does not apply to --dataset={FLAGS.dataset}.")
    names = dict.fromkeys(
        FLAGS.models or (MODELS if is_synthetic else ["causalpll", "mixture_vae"])
    )
    for name in names.keys() - MODELS.keys():
        raise pll_jax.InputError(f"Unknown model {name!r}. Choose from: {', '.join(MODELS)}.")
    methods = {"causalpll": cli.stand_in("causalpll"), "mixture_vae": "mixture_vae"}
    given = cli.settings_for(*(f"{label}={method}" for label, method in methods.items()))
    sizes = equal_sizes() if is_synthetic else {}
    cells = []
    for task in factor_tasks() if is_synthetic else image_tasks(methods):
        for name in names:
            method, fixed = MODELS[name]
            settings = sizes.get(method, {}) | given[method] | fixed
            cell = task.with_options(method=methods[method], settings=settings, grid=())
            cells.append(dataclasses.replace(cell, label=name))
    return cells


def equal_sizes() -> dict[str, dict]:
    """Every model gets as many latent dimensions as there are factors, and the same budget."""
    rival = pll_jax.methods.mixture_vae.Config()
    budget = {name: getattr(rival, name) for name in ("min_epochs", "min_steps", "batch_size")}
    return {
        "causalpll": {"z2_size": FLAGS.factors, "encoder_1_hidden": rival.encoder_hidden, **budget},
        "mixture_vae": {"latent_size": FLAGS.factors},
    }


def factor_tasks() -> list[pll_jax.Cell]:
    """Each seed draws its own data."""
    tasks = []
    for seed in cli.seeds(5):
        dataset, factors = pll_jax.data.factor_data(
            factors=FLAGS.factors, rows=FLAGS.rows, q=0.3 if FLAGS.q is None else FLAGS.q, seed=seed
        )
        options = pll_jax.Options(seed=seed, devices=FLAGS.devices)
        score = functools.partial(score_factors, factors)
        tasks.append(pll_jax.Cell(dataset=dataset, options=options, describe=score))
    return tasks


def score_factors(
    factors: np.ndarray, dataset: pll_jax.Dataset, models: list[pll_jax.Model], folder: Path
) -> dict:
    """On rows that the model has not seen."""
    assert dataset.test and dataset.test.labels is not None  # noqa: PT018
    codes = models[0].encode(dataset.test.features)["z2"]
    np.savez(folder / "codes.npz", factors=factors, codes=codes, labels=dataset.test.labels)
    floors = {
        name: both_scores(factors, floor.fit(dataset.features).transform(dataset.test.features))
        for name, floor in linear_floors(factors.shape[1]).items()
    }
    conditions = models[0].identifiability()
    return {**both_scores(factors, codes), "floors": floors, "conditions": conditions}


def both_scores(factors: np.ndarray, codes: np.ndarray) -> dict[str, float]:
    return {
        "mcc": pll_jax.mcc(factors, codes),
        "affine_mcc": pll_jax.mcc(factors, codes, affine=True),
    }


def linear_floors(size: int) -> dict[str, Any]:
    """What a model must beat to have identified anything."""
    from sklearn.decomposition import PCA, FastICA
    from sklearn.random_projection import GaussianRandomProjection

    kinds = {"random_projection": GaussianRandomProjection, "pca": PCA, "fastica": FastICA}
    return {name: kind(n_components=size, random_state=0) for name, kind in kinds.items()}


def image_tasks(methods: dict[str, str]) -> list[pll_jax.Cell]:
    tasks = cli.cells(
        [f"{label}={method}" for label, method in methods.items()],
        generator="temperature",
        test_split=True,
    )
    dataset = tasks[0].dataset
    if not isinstance(dataset, pll_jax.Dataset) or dataset.features.ndim not in (3, 4):
        raise pll_jax.InputError(f"The intervention score needs images, unlike {dataset.name}.")
    score = functools.partial(score_interventions, dataset)
    return [dataclasses.replace(task, describe=score) for task in tasks[:: len(methods)]]


@functools.cache
def train_judge(dataset: pll_jax.Dataset) -> pll_jax.Model:
    return pll_jax.fit(dataset, "supervised", settings=JUDGE, devices=FLAGS.devices)


def score_interventions(
    labelled: pll_jax.Dataset, dataset: pll_jax.Dataset, models: list[pll_jax.Model], folder: Path
) -> dict:
    """How often the judge sees the class that was set, over every class in every image's style."""
    (model,), judge, test = models, train_judge(labelled), dataset.test
    assert test
    styles, classes = model.encode(test.features[:MOST_STYLES])["z1"], range(dataset.num_classes)
    is_seen = [judge.predict(model.decode(styles, y)) == y for y in classes]
    report.plot_interventions(folder / "interventions.png", model, dataset)
    return {
        "intervention_score": float(np.mean(is_seen)),
        "judge_accuracy": float(np.mean(judge.predict(test.features) == test.labels)),
        "conditions": model.identifiability(),
    }


def summarise(results: Sequence[pll_jax.Result], folder: Path) -> tuple[dict, str]:
    for result in (result for result in results if not result.is_finished):
        raise pll_jax.InputError(f"{result.method} failed: {result.metrics['error']}")
    runs = {r.method: [own.metrics for own in results if own.method == r.method] for r in results}
    first = next(iter(runs.values()))
    floors = {name: [run["floors"][name] for run in first] for name in first[0].get("floors", ())}
    score = "mcc" if floors else "intervention_score"
    draw_first_seed([result for result in results if result.seed == results[0].seed], folder)
    metrics = {"models": means_of(runs)} | ({"floors": means_of(floors)} if floors else {})
    rows = metrics.get("floors", {}) | metrics["models"]
    table = pd.DataFrame({name: shown(means, score) for name, means in rows.items()}).T
    judge = {key: first[0][key] for key in ["judge_accuracy"] if key in first[0]}
    return metrics | judge, table.dropna(axis=1, how="all").to_string(na_rep="")


def means_of(runs: dict[str, list[dict]]) -> dict[str, dict]:
    means: dict[str, dict] = {}
    for name, seeds in runs.items():
        figures = [key for key, value in seeds[0].items() if isinstance(value, float)]
        means[name] = {key: float(np.mean([run[key] for run in seeds])) for key in figures}
        means[name]["seeds"] = seeds
    return means


def shown(means: dict, score: str) -> dict[str, str | None]:
    """A line of the printed table."""

    def gap(kind: str) -> str | None:
        gaps = [run.get("conditions", {}).get(f"{kind}_ratio_gap") for run in means["seeds"]]
        return None if None in gaps else f"{np.mean(gaps):.3f}"

    return {
        "accuracy": f"{means['test_accuracy']:.1%}" if "test_accuracy" in means else None,
        score: f"{means[score]:.3f}",
        "by seed": " ".join(f"{run[score]:.3f}" for run in means["seeds"]),
        "affine_mcc": f"{means['affine_mcc']:.3f}" if "affine_mcc" in means else None,
        "ratio gap": gap("smallest"),
        "untrained": gap("untrained"),
    }


def draw_first_seed(results: Sequence[pll_jax.Result], folder: Path) -> None:
    codes = {}
    folder.mkdir(exist_ok=True)
    for name, home in ((result.method, result.folder) for result in results if result.folder):
        if (home / "codes.npz").exists():
            codes[name] = dict(np.load(home / "codes.npz"))
        else:
            for picture in home.glob("interventions.*"):
                shutil.copy(picture, folder / f"interventions-{name}{picture.suffix}")
    if codes:
        first, recovered = next(iter(codes.values())), {n: c["codes"] for n, c in codes.items()}
        report.plot_factors(folder / "factors.png", first["factors"], recovered, first["labels"])


if __name__ == "__main__":
    define_flags()
    cli.run_script(lambda: cli.run_experiment(list_cells, summarise, summarises_points=True))
