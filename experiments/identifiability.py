"""Measures how well the VAEs recover known factors, or on images how well interventions work.

python -m experiments.identifiability --factors=5 --q=0.3
python -m experiments.identifiability --dataset=fashion_mnist --tau=16

The same command again resumes the run.
"""

import functools
from typing import Any

from absl import flags

from pll_jax._base.errors import InputError
from pll_jax._base.files import write_json
from pll_jax._base.identity import default_folder
from pll_jax.cli import experiment_flags, sweeps
from pll_jax.data.candidates import require_parameters
from pll_jax.data.dataset import with_test_split
from pll_jax.features.scaling import are_pixels
from pll_jax.fitting.folders import METRICS_FILE, claim, environment
from pll_jax.report.factors import plot_factors
from pll_jax.report.latents import plot_interventions
from pll_jax.studies.experiment import Metrics, data_digest
from pll_jax.studies.latent_study import MODELS, Study
from pll_jax.studies.stored_cells import with_stored_seeds

FLAGS = flags.FLAGS

_SYNTHETIC, _SEEDS = "factors", 5
_OTHER_CANDIDATES = ("candidates", "generator", "tau", "p", "r", "epsilon", "partners")


def define_flags() -> None:
    experiment_flags.define(dataset=_SYNTHETIC)
    flags.DEFINE_integer("factors", 5, "Latent factors of the synthetic data.", lower_bound=1)
    flags.DEFINE_integer("rows", 20_000, "Its training rows.", lower_bound=10)
    flags.DEFINE_list("models", None, f"Among {', '.join(MODELS)}. On images, two by default.")


def main() -> None:
    is_synthetic = FLAGS.dataset == _SYNTHETIC
    study = Study(
        models=list(
            dict.fromkeys(
                FLAGS.models or (MODELS if is_synthetic else ["causalpll", "mixture_vae"])
            )
        ),
        changes=experiment_flags.settings("causalpll", "mixture_vae"),
        seeds=experiment_flags.seeds(_SEEDS if is_synthetic else 1),
        devices=FLAGS.devices,
    )
    foreign = _OTHER_CANDIDATES if is_synthetic else ("factors", "rows")
    if given := [name for name in (*foreign, "encoder") if FLAGS[name].present]:
        raise InputError(f"--{given[0]} does not apply to --dataset={FLAGS.dataset}.")
    if is_synthetic:
        task: dict[str, Any] = {
            "factors": FLAGS.factors,
            "rows": FLAGS.rows,
            "q": 0.3 if FLAGS.q is None else FLAGS.q,
        }
        require_parameters(q=task["q"])
        study, name, pixels = study.sized_for(FLAGS.factors), _SYNTHETIC, False
        measure = functools.partial(study.recover_factors, draw=plot_factors, **task)
    else:
        dataset, source, _ = experiment_flags.task("temperature", split=with_test_split)
        name, pixels = dataset.name, are_pixels(dataset.features)
        task = {"candidates": source.settings, "data_digest": data_digest(dataset)}
        measure = functools.partial(
            study.intervene, draw=plot_interventions, dataset=dataset, source=source
        )

    settings = {"dataset": name, **task, **study.identity(pixels=pixels)}
    output_dir = experiment_flags.output_dir(default_folder("identifiability", name, settings))
    with claim(output_dir, with_stored_seeds(settings, output_dir)) as folder:
        metrics = measure(folder=folder)
        write_json(folder / METRICS_FILE, metrics | settings | environment(FLAGS.devices))
    print_table(metrics, "mcc" if is_synthetic else "intervention_score")
    print(f"Files: {output_dir}")


def print_table(metrics: Metrics, score: str) -> None:
    print(f"{'model':<20}{'accuracy':<10}{score}, with each seed's")
    for name, result in metrics["models"].items():
        seeds = " ".join(f"{run[score]:.3f}" for run in result["seeds"])
        print(f"{name:<20}{result['test_accuracy']:<10.1%}{result[score]:.3f}  ({seeds})")


if __name__ == "__main__":
    define_flags()
    experiment_flags.run(lambda: sweeps.repeat(main))
