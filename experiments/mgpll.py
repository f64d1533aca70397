"""Cross-validates MGPLL, with its settings chosen inside each fold without true labels.

python -m experiments.mgpll --dataset=lost --data_dir=FOLDER

The same command again resumes the run, or reports it if it is finished.
"""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np
from absl import flags

import pll_jax
from pll_jax import cli, report

FLAGS = flags.FLAGS
ABLATIONS = ["none", "no_advn", "no_advx", "no_g", "no_aux", "cls", "no_denoising", "no_balance"]


def define_flags() -> None:
    cli.define_flags("curves", "criterion", "method", dataset="lost", folds=10)
    flags.DEFINE_enum("objective", None, ["stable", "paper"], "paper: Algorithm 1 as printed.")
    flags.DEFINE_enum(
        "grid",
        "default",
        ["default", "wide", "paper", "none"],
        "The settings to choose among in each fold. paper also takes the paper's criterion.",
    )
    flags.DEFINE_enum(
        "ablation",
        "none",
        ABLATIONS,
        "A variant of Table 4, trained with the settings that the full model selects.",
    )
    flags.DEFINE_string(
        "selected_by", None, "A finished run of the same task, whose selected settings to use."
    )


def draw_figures(dataset: pll_jax.Dataset, models: list[pll_jax.Model], folder: Path) -> dict:
    report.write_history(folder, [model.history for model in models])
    noise = np.mean([model.label_noise() for model in models], axis=0)
    report.plot_label_noise(folder / "label_noise.png", noise, dataset)
    return {"strongest_wrong_label": noise.argmax(axis=1).tolist()}


def list_cells() -> list[pll_jax.Cell]:
    mgpll = pll_jax.methods.mgpll
    grids = {"default": None, "wide": mgpll.WIDE_GRID, "paper": mgpll.PAPER_GRID, "none": {}}
    rule = "training_loss" if FLAGS.grid == "paper" else "calibrated_loss"
    objective = {"objective": FLAGS.objective} if FLAGS.objective else {}
    cells = cli.cells(
        [method := f"mgpll={cli.stand_in('mgpll')}"],
        generator="controlled",
        settings=cli.settings_for(method)["mgpll"] | objective,
        grid=grids[FLAGS.grid],
        criterion=FLAGS.criterion or rule,
        final_settings={} if FLAGS.ablation == "none" else {"ablation": FLAGS.ablation},
    )
    if FLAGS.selected_by:
        cells = [cli.selected_by(cell, FLAGS.selected_by) for cell in cells]
    return [dataclasses.replace(cell, describe=draw_figures) for cell in cells]


if __name__ == "__main__":
    define_flags()
    cli.run_script(lambda: cli.run_experiment(list_cells))
