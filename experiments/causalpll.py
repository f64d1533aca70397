"""Trains CausalPLL, scores it on the test split and draws the paper's Figure 2.

python -m experiments.causalpll --dataset=fashion_mnist --tau=16

The same command again resumes the run, or reports it if it is finished.
"""

from pathlib import Path

from pll_jax.cli import command, experiment_flags
from pll_jax.data.dataset import Dataset, labels_of, with_test_split
from pll_jax.evaluation.experiment import Metrics
from pll_jax.evaluation.metrics import accuracy, labels_recovered
from pll_jax.fitting import fit_or_resume
from pll_jax.report.history import write_history
from pll_jax.report.latents import plot_interventions, plot_latent_tsne


def main() -> None:
    settings = experiment_flags.settings("causalpll")
    experiment = experiment_flags.experiment(
        "causalpll", settings, default_generator="temperature", split=with_test_split
    )
    test = experiment.dataset.test
    assert test is not None
    labels_of(test, "to score CausalPLL")

    def train_and_test(dataset: Dataset, seed: int, folder: Path) -> Metrics:
        model = fit_or_resume(
            dataset,
            experiment.method,
            experiment.config,
            seed=seed,
            folder=folder,
            devices=experiment.devices,
            progress=True,
        )
        write_history(folder, [model.history])
        plot_interventions(folder / "interventions.png", model, dataset)
        plot_latent_tsne(folder / "latent_tsne.png", model, dataset)
        return {
            "test_accuracy": accuracy(model, test),
            "train_labels_recovered": labels_recovered(model, dataset),
            "train_seconds": model.train_seconds,
        }

    folder = experiment_flags.output_dir(experiment)
    experiment_flags.print_summary(experiment.run(train_and_test, folder), folder)


if __name__ == "__main__":
    experiment_flags.define(dataset="fashion_mnist")
    command.run(main)
