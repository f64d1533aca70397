"""The flags of every experiment, and what they describe."""

import dataclasses
import functools
import logging
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from absl import flags

from pll_jax._base.errors import InputError
from pll_jax._base.identity import plain_name
from pll_jax._base.validation import as_seed
from pll_jax._base.versions import require_compatible_flax
from pll_jax.cli import command

# The imports below would raise the same error before `run` could make one message of it.
with command.reporting(interrupted="Interrupted."):
    require_compatible_flax()

from pll_jax.cli import runtime
from pll_jax.cli.settings import parse_settings, parse_value
from pll_jax.data.dataset import Dataset
from pll_jax.features.inputs import on_encoder_features
from pll_jax.features.scaling import are_pixels
from pll_jax.methods.registry import BUILT_IN, lookup
from pll_jax.reading.layout import Layout
from pll_jax.reading.loading import load_dataset
from pll_jax.studies.candidate_sources import GENERATORS, CandidateSource, read_mask
from pll_jax.studies.experiment import Experiment, Metrics
from pll_jax.studies.planning import GENERATOR_OF, generator_of, usual_source
from pll_jax.studies.stored_cells import finished_cells
from pll_jax.training import hosts

FLAGS = flags.FLAGS

_log = logging.getLogger(__name__)

_STRING, _INTEGER, _FLOAT = flags.DEFINE_string, flags.DEFINE_integer, flags.DEFINE_float
_SUMMARY = {
    "test_accuracy": ("Test accuracy", "{:.2%}"),
    "mae3": ("MAE3", "{:.2%}"),
    "mae5": ("MAE5", "{:.2%}"),
    "within3": ("Within 3", "{:.2%}"),
    "within5": ("Within 5", "{:.2%}"),
    "covering_rate": ("Covering rate", "{:.2%}"),
    "mean_candidates": ("Mean candidates", "{:.2f}"),
    "train_labels_recovered": ("Training labels recovered", "{:.2%}"),
    "train_seconds": ("Training time", "{:.0f} s"),
}


def define_common() -> None:
    _add(_STRING, "data_dir", None, "The folder with the data's files, or one above it.")
    _add(_STRING, "output_dir", None, "The run's folder; by default, one under runs/.")
    _add(_INTEGER, "seed", 0, "Draws the candidates, the folds and the weights.")
    _add(_STRING, "seeds", None, "Several runs: a list (0,1,2), or a count that starts at --seed.")
    _add(_INTEGER, "epochs", None, "Passes over the data; by default, chosen by its size.")
    _add(_STRING, "backbone", None, "Of the deep methods: mlp, bn_mlp, conv or resnet.")
    _add(flags.DEFINE_multi_string, "set", [], "METHOD.FIELD=VALUE changes any setting.")
    _add(flags.DEFINE_multi_string, "sweep", [], "NAME=A,B: a flag or a setting takes each value.")
    _add(_INTEGER, "devices", None, "The most devices to use; all by default.")


def define_curves() -> None:
    _add(flags.DEFINE_boolean, "curves", False, "Scores the model after each epoch, in epochs.csv.")


def define_preset(effect: str) -> None:
    text = (
        f"best: {effect} the most accurate recipe, tandem on images and auto on tables. "
        "full: ResNet-18, strong augmentation and hundreds of epochs, for a GPU."
    )
    flags.DEFINE_enum("preset", None, ["best", "full"], text, module_name=sys.argv[0])


def define(*, dataset: str) -> None:
    """The common flags, and those that describe one task."""
    define_common()
    _add(_STRING, "coordinator", None, "Several hosts: HOST:PORT of process 0, or auto.")
    _add(_INTEGER, "num_processes", None, "Several hosts: how many processes there are.")
    _add(_INTEGER, "process_id", None, "Several hosts: this one's number, from 0.")
    _add(_STRING, "dataset", dataset, "A data set's name, tfds:NAME, or a file.")
    for field in dataclasses.fields(Layout):
        kind = {str: _STRING, int: _INTEGER, bool: flags.DEFINE_boolean}[field.metadata["kind"]]
        _add(kind, field.name, None, f"For a file. {field.metadata['help']}")
    _add(_STRING, "encoder", "none", "Trains on this pretrained encoder's features of the images.")
    _add(_STRING, "candidates", None, "A saved mask (.npy) to use as the candidate sets.")
    _add(_STRING, "generator", None, f"Draws candidate sets: {', '.join(GENERATORS)}.")
    _add(_FLOAT, "tau", None, "Temperature generator: the temperature (16 by default).")
    _add(_FLOAT, "q", None, "Uniform generator: each wrong label's probability (0.3 by default).")
    _add(_FLOAT, "p", None, "Controlled generator: the share of ambiguous rows (1 by default).")
    _add(_INTEGER, "r", None, "Controlled generator: wrong labels in such a row (1 by default).")
    _add(_FLOAT, "epsilon", None, "Controlled generator: the probability of the class's partner.")
    _add(_STRING, "partners", None, "Controlled generator: each class's partner, such as 1,2,0.")


def run(main: Callable[[], None]) -> None:
    """`command.run`, with JAX set up as the flags ask."""

    def started() -> None:
        if "coordinator" in FLAGS:
            runtime.join_hosts(FLAGS.coordinator, FLAGS.num_processes, FLAGS.process_id)
        runtime.start()
        main()

    with runtime.leaving_at_once():
        command.run(started)


def settings(*methods: str, **named: str) -> dict[str, dict[str, Any]]:
    """`named` has methods by the names that the user gave them."""
    backbone = [f"backbone={FLAGS.backbone}"] if FLAGS.backbone else []
    return parse_settings(
        {method: method for method in methods} | named,
        [*backbone, *FLAGS.set],
        epochs=FLAGS.epochs,
        devices=FLAGS.devices,
    )


def task(
    default_generator: str | None = None, *, split: Callable[[Dataset], Dataset] = lambda data: data
) -> tuple[Dataset, CandidateSource, list[int]]:
    """The data, the source of its candidate sets, and the seeds.

    Fully labelled data gets the `default_generator`; without one, that of the paper on its kind.
    """
    chosen, generator = seeds(), _generator()
    layout = {field.name: FLAGS[field.name].value for field in dataclasses.fields(Layout)}
    dataset, usual = _load(
        FLAGS.dataset, FLAGS.data_dir, FLAGS.encoder, split, default_generator, **layout
    )
    return dataset, generator or _given_source(dataset) or usual, chosen


@functools.cache  # A sweep asks at each of its points.
def _load(
    name: str, data_dir: str | None, encoder: str, split: Any, generator: str | None, **layout: Any
) -> tuple[Dataset, CandidateSource]:
    dataset = split(load_dataset(name, data_dir=data_dir, **layout))
    usual = usual_source(dataset, generator)
    if encoder != "none" and are_pixels(dataset.features):
        _log.warning(
            "Note: The encoder gets images of %d x %d. For photos, --image_size sets that.",
            *dataset.features.shape[1:3],
        )
    return on_encoder_features(dataset, encoder), usual


def settings_and_task(
    methods: Mapping[str, str], **task_options: Any
) -> tuple[dict[str, dict[str, Any]], Dataset, CandidateSource, list[int]]:
    """`settings` and `task`. The best preset's method comes first, and a recipe yields to --set."""
    if not FLAGS.preset:
        return settings(**methods), *task(**task_options)
    if FLAGS.preset == "full":
        if FLAGS.encoder != "none":
            raise InputError("--preset=full trains on pixels from scratch, so drop --encoder.")
        given = settings(**methods)
        by_method = {name: {**_full_recipe(methods[name]), **given[name]} for name in given}
        return by_method, *task(**task_options)
    dataset, source, chosen = task(**task_options)
    best = "tandem" if are_pixels(dataset.features) else "auto"
    _log.info("The best recipe for this data is %s.", best)
    if best == "auto" and dataset.features.ndim > 2:
        _log.warning("Note: To count as images, features must be uint8 or lie in [0, 1].")
    return settings(best, **methods), dataset, source, chosen


def _full_recipe(method: str) -> Mapping[str, Any]:
    if (recipe := lookup(method).full_recipe) is None:
        names = ", ".join(name for name in BUILT_IN if lookup(name).full_recipe)
        raise InputError(f"--preset=full has no recipe for {method}. Name some of {names}.")
    return recipe


def output_dir(default: Path) -> Path:
    return Path(FLAGS.output_dir).expanduser() if FLAGS.output_dir else default


def lenders(title: str) -> dict[str, Path]:
    """Unless the user chose a folder, the cells that this script finished in its other ones."""
    if FLAGS.output_dir or hosts.are_several():
        return {}
    return finished_cells(Path("runs").glob(f"{plain_name(title)}-*"))


def run_alone(experiment: Experiment) -> None:
    folder = output_dir(experiment.default_folder())
    print_summary(experiment.with_lenders(lenders(experiment.plan.name)).run(folder), folder)


def print_summary(metrics: Metrics, folder: Path) -> None:
    spreads = {"seed_accuracy_std": "seeds", "test_accuracy_std": "folds"}
    spread = [f"{metrics[key]:.2%} over {what}" for key, what in spreads.items() if key in metrics]
    for key, (title, form) in _SUMMARY.items():
        if key in metrics:
            note = f" (deviation {', '.join(spread)})" if spread and key == "test_accuracy" else ""
            print(f"{title + ':':<27}{form.format(metrics[key])}{note}")
    print(f"{'Files:':<27}{folder}")


def seeds(default_count: int = 1) -> list[int]:
    value = default_count if FLAGS.seeds is None else parse_value(FLAGS.seeds)
    listed = range(FLAGS.seed, FLAGS.seed + value) if isinstance(value, int) else value
    if not isinstance(listed, range | tuple | list) or not listed:
        raise InputError(f"--seeds must be a list (0,1,2) or a count (3), not {FLAGS.seeds!r}.")
    return list(dict.fromkeys(map(as_seed, listed)))


def _generator() -> CandidateSource | None:
    """The generator that the flags name, outright or by one of its parameters."""
    given = {n: FLAGS[n].value for n in ("generator", *GENERATOR_OF) if FLAGS[n].value is not None}
    if "partners" in given:
        given["partners"] = parse_value(FLAGS.partners)
    if given and FLAGS.candidates:
        raise InputError("--candidates gives the candidate sets, so drop the generator's flags.")
    return generator_of(given)


def _given_source(dataset: Dataset) -> CandidateSource | None:
    if not FLAGS.candidates:
        return None
    mask = read_mask(Path(FLAGS.candidates).expanduser(), dataset)
    if dataset.labels is not None and (lacking := (~mask[range(len(mask)), dataset.labels]).sum()):
        _log.warning(
            "Warning: %d of the %d sets in %s lack the true label. Is it a mask of other data?",
            lacking,
            len(mask),
            FLAGS.candidates,
        )
    return CandidateSource.given(mask)


def _add(kind: Any, name: str, default: Any, text: str) -> None:
    """Defines a flag as the running command's own, so that --help lists it."""
    kind(name, default, text, module_name=sys.argv[0])
