"""The flags of every experiment, and the `Experiment` that they describe."""

import ast
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import flags

from pll_jax.data.dataset import Dataset
from pll_jax.data.named import load_dataset
from pll_jax.data.validation import as_seed
from pll_jax.errors import InputError
from pll_jax.evaluation.experiment import Experiment, Metrics
from pll_jax.methods.registry import configure
from pll_jax.synthetic import GENERATORS, CandidateSource, read_mask
from pll_jax.training.parallel import Devices

FLAGS = flags.FLAGS

_log = logging.getLogger(__name__)

_WORDS = {"true": True, "false": False, "none": None, "": ()}
_SUMMARY = {
    "test_accuracy": ("Test accuracy", "{:.2%}"),
    "mae3": ("MAE3", "{:.2%}"),
    "mae5": ("MAE5", "{:.2%}"),
    "covering_rate": ("Covering rate", "{:.2%}"),
    "mean_candidates": ("Mean candidates", "{:.2f}"),
    "train_labels_recovered": ("Training labels recovered", "{:.2%}"),
    "train_seconds": ("Training time", "{:.0f} s"),
}


def define(*, dataset: str) -> None:
    """Defines the flags as the running command's own, so that --help lists them."""

    def add(kind: Any, name: str, default: Any, text: str) -> None:
        kind(name, default, text, module_name=sys.argv[0])

    string, integer, number = flags.DEFINE_string, flags.DEFINE_integer, flags.DEFINE_float
    add(string, "dataset", dataset, "A data set's name, or tfds:NAME.")
    add(string, "data_dir", None, "The folder with the data's files, or one above it.")
    add(string, "output_dir", None, "The run's folder; runs/METHOD-DATASET-HASH by default.")
    add(integer, "seed", 0, "Draws the candidates, the folds and the weights.")
    add(string, "seeds", None, "Several runs: a list (0,1,2), or a count that starts at --seed.")
    add(integer, "epochs", None, "Passes over the data; by default, chosen by its size.")
    add(flags.DEFINE_multi_string, "set", [], "METHOD.FIELD=VALUE changes any setting.")
    add(integer, "devices", None, "The most devices to use; all local ones by default.")
    add(string, "candidates", None, "A saved mask (.npy) to use as the candidate sets.")
    add(string, "generator", None, f"Draws candidate sets: {', '.join(GENERATORS)}.")
    add(number, "tau", None, "Temperature generator: the temperature (16 by default).")
    add(number, "q", None, "Uniform generator: each wrong label's probability (0.3 by default).")
    add(number, "p", None, "Controlled generator: the share of ambiguous rows (1 by default).")
    add(integer, "r", None, "Controlled generator: wrong labels in such a row (1 by default).")
    add(number, "epsilon", None, "Controlled generator: the probability of the class's partner.")
    add(string, "partners", None, "Controlled generator: each class's partner, such as 1,2,0.")


def settings(method: str) -> dict[str, Any]:
    """The changes to a method's defaults that --set and --epochs ask for."""
    changes = {} if FLAGS.epochs is None else {"epochs": FLAGS.epochs}
    for assignment in FLAGS.set:
        target, equals, text = assignment.partition("=")
        owner, _, field = target.rpartition(".")
        if not equals or owner not in ("", method):
            raise InputError(f"--set={assignment} must have the form --set={method}.FIELD=VALUE.")
        changes[field] = _value(text.strip())
    return changes


def experiment(
    method: str,
    changes: dict[str, Any],
    *,
    default_generator: str,
    split: Callable[[Dataset], Dataset] = lambda dataset: dataset,
) -> Experiment:
    # Flags are checked before the data is read, which may take a download.
    config, seeds, generator = configure(method, changes), _seeds(), _generator()
    Devices.for_batch(config.batch_size, FLAGS.devices)
    dataset = split(load_dataset(FLAGS.dataset, data_dir=FLAGS.data_dir))
    source = generator or _given_source(dataset) or CandidateSource.generated(default_generator)
    return Experiment(
        dataset=dataset,
        source=source,
        method=method,
        config=config,
        seeds=seeds,
        devices=FLAGS.devices,
    )


def output_dir(experiment: Experiment) -> Path:
    return Path(FLAGS.output_dir).expanduser() if FLAGS.output_dir else experiment.default_folder()


def print_summary(metrics: Metrics, folder: Path) -> None:
    spreads = {"seed_accuracy_std": "seeds", "test_accuracy_std": "folds"}
    spread = [f"{metrics[key]:.2%} over {what}" for key, what in spreads.items() if key in metrics]
    for key, (title, form) in _SUMMARY.items():
        if key in metrics:
            note = f" (deviation {', '.join(spread)})" if spread and key == "test_accuracy" else ""
            print(f"{title + ':':<27}{form.format(metrics[key])}{note}")
    print(f"{'Files:':<27}{folder}")


def _value(text: str) -> Any:
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text


def _seeds() -> list[int]:
    if FLAGS.seeds is None:
        return [as_seed(FLAGS.seed)]
    value = _value(FLAGS.seeds)
    seeds = range(FLAGS.seed, FLAGS.seed + value) if isinstance(value, int) else value
    if not isinstance(seeds, range | tuple | list) or not seeds:
        raise InputError(f"--seeds must be a list (0,1,2) or a count (3), not {FLAGS.seeds!r}.")
    return list(dict.fromkeys(map(as_seed, seeds)))


def _generator() -> CandidateSource | None:
    """The generator that the flags name, outright or by one of its parameters."""
    owners = {name: owner for owner, parameters in GENERATORS.items() for name in parameters}
    given = {name: FLAGS[name].value for name in owners if FLAGS[name].value is not None}
    if "partners" in given:
        given["partners"] = _value(FLAGS.partners)
    generator = FLAGS.generator or next((owners[name] for name in given), None)
    if generator and FLAGS.candidates:
        raise InputError("--candidates gives the candidate sets, so drop the generator's flags.")
    return CandidateSource.generated(generator, **given) if generator else None


def _given_source(dataset: Dataset) -> CandidateSource | None:
    if not FLAGS.candidates:
        return None if dataset.candidates is None else CandidateSource.given(dataset.candidates)
    mask = read_mask(Path(FLAGS.candidates).expanduser(), dataset)
    if dataset.labels is not None and (lacking := (~mask[range(len(mask)), dataset.labels]).sum()):
        _log.warning(
            "Warning: %d of the %d sets in %s lack the true label. Is it a mask of other data?",
            lacking,
            len(mask),
            FLAGS.candidates,
        )
    return CandidateSource.given(mask)
