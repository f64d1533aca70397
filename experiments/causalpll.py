"""Trains CausalPLL, scores it on the test split and draws the paper's Figure 2.

python -m experiments.causalpll --dataset=fashion_mnist --tau=16

The same command again resumes the run, or reports it if it is finished. With --preset=best, the
most accurate method takes CausalPLL's place on the same task.
"""

from __future__ import annotations

import dataclasses
from pathlib import Path

from absl import flags

import pll_jax
from pll_jax import cli, report


def draw_figures(dataset: pll_jax.Dataset, models: list[pll_jax.Model], folder: Path) -> dict:
    (model,) = models
    if model.history:
        report.write_history(folder, [model.history])
    if model.has_latents:
        report.plot_interventions(folder / "interventions.png", model, dataset)
        report.plot_latent_tsne(folder / "latent_tsne.png", model, dataset)
    return {}


def list_cells() -> list[pll_jax.Cell]:
    bases = [] if flags.FLAGS.preset == "best" else ["causalpll"]
    own = cli.stand_ins(*bases)
    methods = [f"{base}={own.get(base, base)}" for base in bases]
    cells = cli.cells(methods, generator="temperature", test_split=True)
    return [dataclasses.replace(cell, describe=draw_figures) for cell in cells]


if __name__ == "__main__":
    cli.define_flags("preset", "curves", "method", dataset="fashion_mnist")
    cli.run_script(lambda: cli.run_experiment(list_cells))
