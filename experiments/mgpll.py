"""Cross-validates MGPLL, with its settings chosen inside each fold without true labels.

python -m experiments.mgpll --dataset=lost --data_dir=FOLDER

The same command again resumes the run, or reports it if it is finished.
"""

import dataclasses
import typing
from pathlib import Path

import numpy as np
from absl import flags

from pll_jax.cli import command, experiment_flags
from pll_jax.data.dataset import Dataset
from pll_jax.evaluation import selection
from pll_jax.evaluation.cross_validation import Plan, run_folds
from pll_jax.evaluation.experiment import Metrics
from pll_jax.methods import mgpll
from pll_jax.methods.registry import lookup
from pll_jax.report.history import write_history
from pll_jax.report.label_noise import plot_label_noise
from pll_jax.training.config import Grid, changed

FLAGS = flags.FLAGS


def define_flags() -> None:
    experiment_flags.define(dataset="lost")
    flags.DEFINE_integer("folds", 10, "Folds of the cross-validation.")
    flags.DEFINE_enum("objective", None, ["stable", "paper"], "paper: Algorithm 1 as printed.")
    flags.DEFINE_enum(
        "grid",
        "default",
        ["default", "paper", "none"],
        "The settings to choose among in each fold.",
    )
    flags.DEFINE_enum(
        "criterion",
        None,
        selection.CRITERIA,
        f"What chooses: {selection.DEFAULT_CRITERION}, or with --grid=paper the paper's rule.",
    )
    flags.DEFINE_enum(
        "ablation",
        "none",
        typing.get_args(mgpll.Ablation),
        "A variant of Table 4, trained with the settings that the full model selects.",
    )
    flags.DEFINE_string(
        "selected_by", None, "A finished run of the same task, whose selected settings to use."
    )


def main() -> None:
    settings = experiment_flags.settings("mgpll")
    settings |= {"objective": FLAGS.objective} if FLAGS.objective else {}
    experiment = experiment_flags.experiment("mgpll", settings, default_generator="controlled")
    grids: dict[str, Grid] = {
        "default": lookup("mgpll", settings).grid,
        "paper": mgpll.PAPER_GRID,
        "none": {},
    }
    rule = selection.TRAINING_LOSS if FLAGS.grid == "paper" else selection.DEFAULT_CRITERION
    plan = Plan(
        folds=FLAGS.folds,
        grid=selection.expand(grids[FLAGS.grid], experiment.config, settings),
        criterion=FLAGS.criterion or rule,
    )
    plan.require_fit(experiment.dataset)
    experiment = dataclasses.replace(experiment, options=dataclasses.asdict(plan))
    earlier = (
        experiment.read_finished(Path(FLAGS.selected_by).expanduser()) if FLAGS.selected_by else {}
    )
    variant = {} if FLAGS.ablation == "none" else {"ablation": FLAGS.ablation}
    full_config = experiment.config
    experiment = dataclasses.replace(experiment, config=changed(full_config, variant))

    def cross_validate(dataset: Dataset, seed: int, folder: Path) -> Metrics:
        result = run_folds(
            dataset,
            experiment.method,
            full_config,
            plan,
            seed=seed,
            folder=folder,
            devices=experiment.devices,
            progress=True,
            selected=earlier[seed]["selected"] if earlier else None,
            variant=variant,
        )
        write_history(folder, [model.history for model in result.models])
        noise = np.mean([model.label_noise() for model in result.models], axis=0)
        plot_label_noise(folder / "label_noise.png", noise, dataset)
        return result.metrics | {"strongest_wrong_label": noise.argmax(axis=1).tolist()}

    folder = experiment_flags.output_dir(experiment)
    experiment_flags.print_summary(experiment.run(cross_validate, folder), folder)


if __name__ == "__main__":
    define_flags()
    command.run(main)
