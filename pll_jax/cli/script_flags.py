"""What a script's flags ask for."""

import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from pll_jax._base.errors import InputError
from pll_jax._base.validation import as_seed
from pll_jax.cli.flags import layout_in, methods_in, parse_value, settings_in
from pll_jax.cli.options import options_in
from pll_jax.data.candidates import require_parameters
from pll_jax.data.dataset import Dataset, with_test_split
from pll_jax.fitting.options import Options
from pll_jax.methods.registry import BUILT_IN, lookup
from pll_jax.reading.loading import load_dataset
from pll_jax.studies import planning
from pll_jax.studies.candidate_sources import GENERATOR_OF, CandidateSource, read_mask, source_for
from pll_jax.studies.cells import Cell, facts_of

FLAGS = flags.FLAGS

_OUTER_COMMA = re.compile(r",(?![^(\[]*[)\]])")
# They say how the study runs, and not what a cell is.
_UNSWEPT = ("sweep", "set", "output_dir", "module", "curves", "devices", "coordinator")

_RECIPE_SIDE = 28  # The smallest images that the presets were made for.

_log = logging.getLogger(__name__)


def settings() -> dict[str, Any]:
    """What ``--set``, ``--epochs`` and ``--backbone`` ask for, in the form of `run_study`."""
    return settings_in(FLAGS.flag_values_dict())


def settings_for(*methods: str) -> dict[str, dict[str, Any]]:
    """Those `settings` by method. One without a method's name goes to all that have it.

    A method may be given as ``NAME=METHOD``.
    """
    return planning.settings_by_method(methods_in(methods), settings())


def seeds(usual_count: int = 1) -> list[int]:
    """What ``--seed`` and ``--seeds`` ask for."""
    value = usual_count if FLAGS.seeds is None else parse_value(FLAGS.seeds)
    listed = range(FLAGS.seed, FLAGS.seed + value) if isinstance(value, int) else value
    if not isinstance(listed, range | tuple | list) or not listed:
        raise InputError(f"--seeds must be a list (0,1,2) or a count (3), not {FLAGS.seeds!r}.")
    return list(dict.fromkeys(map(as_seed, listed)))


def sweep(parse: Callable[[str], Any] = parse_value) -> dict[str, list[Any]]:
    """What ``--sweep`` asks for, in the form of `run_study`."""
    swept: dict[str, list[Any]] = {}
    for assignment in FLAGS.sweep:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        values = [value.strip() for value in _OUTER_COMMA.split(text)]
        if not (name and equals and all(values)) or name in _UNSWEPT:
            raise InputError(f"--sweep={assignment} needs a name and values, as in tau=16,64.")
        if name in swept or (name in FLAGS and FLAGS[name].present and name != "dataset"):
            raise InputError(f"{name} is swept, so give it nowhere else.")
        swept[name] = list(map(parse, values))
    return swept


def cells(
    methods: Sequence[str],
    *,
    generator: str | None = None,
    test_split: bool = False,
    **options: Any,
) -> list[Cell]:
    """A cell for each method and seed, on the task and with the settings that the flags give.

    Args:
        methods: Names, or ``NAME=METHOD``. The method of ``--preset=best`` comes before them.
        generator: What draws the sets of fully labelled data, unless the flags name another.
        test_split: Whether to score on a test split, which is made if there is none. Otherwise
            data without one is cross-validated.
        **options: Fields of `Options`, in the place of what the flags give.
    """
    values, named, chosen = FLAGS.flag_values_dict(), methods_in(methods), seeds()
    drawing = {n: values[n] for n in ("generator", *GENERATOR_OF) if values[n] is not None}
    drawing |= {"partners": parse_value(FLAGS.partners)} if FLAGS.partners else {}
    if drawing and FLAGS.candidates:
        raise InputError("--candidates gives the candidate sets, so drop the generator's flags.")
    load = functools.partial(
        _load, FLAGS.dataset, FLAGS.data_dir, FLAGS.encoder, test_split, **layout_in(values)
    )
    require_parameters(**{name: drawing[name] for name in drawing if name != "generator"})
    if values.get("preset") == "best":
        best = _best_method(load()[1])
        named = {best: best} | named
    if not named:
        raise InputError("--methods must name one or more methods.")
    by_label = {
        label: dataclasses.replace(own, **options)
        for label, own in options_in(values, named).items()
    }
    recipes = {label: _recipe(own, values) for label, own in by_label.items()}
    as_read, dataset = load()  # Only now, since a mistake in a flag must not wait for a download.
    by_label = {name: _with_recipe(own, recipes[name], dataset) for name, own in by_label.items()}
    return planning.cells_for(
        dataset,
        by_label,
        chosen,
        trials=values.get("trials"),
        folds=None if test_split else planning.usual_folds(dataset, values.get("folds")),
        candidates=_saved_mask(dataset) or source_for(as_read, drawing, generator),
        curves=values.get("curves", False),
    )


@functools.cache  # A sweep asks at each of its points.
def _load(
    name: str, data_dir: str | None, encoder: str, test_split: bool, **layout: Any
) -> tuple[Dataset, Dataset]:
    """The data as it was read, and after the encoder."""
    dataset = load_dataset(name, data_dir=data_dir, **layout)
    dataset = with_test_split(dataset) if test_split else dataset
    if encoder == "none":
        return dataset, dataset
    from pll_jax.features.inputs import on_encoder_features

    if facts_of(dataset).pixels:
        _log.warning(
            "Note: The encoder gets images of %d x %d. For photos, --image_size sets that.",
            *dataset.features.shape[1:3],
        )
    return dataset, on_encoder_features(dataset, encoder)


def _best_method(dataset: Dataset) -> str:
    best = "tandem" if facts_of(dataset).pixels else "auto"
    _log.info("The best recipe for this data is %s.", best)
    if best == "auto" and dataset.features.ndim > 2:
        _log.warning("Note: To count as images, features must be uint8 or lie in [0, 1].")
    return best


def _recipe(options: Options, values: Mapping[str, Any]) -> Mapping[str, Any]:
    """The settings that the preset gives this method."""
    preset, method = values.get("preset"), lookup(options.method)
    if preset == "best":
        preset = "conv" if method.name == "tandem" else None
    if preset is None:
        return {}
    if values["encoder"] != "none":
        raise InputError(f"--preset={preset} trains on pixels from scratch, so drop --encoder.")
    if (recipe := getattr(method, f"{preset}_recipe")) is None:
        names = ", ".join(name for name in BUILT_IN if getattr(lookup(name), f"{preset}_recipe"))
        raise InputError(
            f"--preset={preset} has no recipe for {method.name}. Name some of {names}."
        )
    return recipe


def _with_recipe(options: Options, recipe: Mapping[str, Any], dataset: Dataset) -> Options:
    """It yields to the user's settings, and its augmentations leave the images their class."""
    settings, side = options.settings or {}, min(dataset.features.shape[1:3])
    if "cutout" in recipe and side < _RECIPE_SIDE:
        recipe = {**recipe, "cutout": recipe["cutout"] * side // _RECIPE_SIDE}
    if recipe.get("flip") and not dataset.mirrorable and "flip" not in settings:
        _log.info("Images are not mirrored. If that would keep their class, give --set=flip=true.")
        recipe = {**recipe, "flip": False}
    return options.with_settings({**recipe, **settings}) if recipe else options


def _saved_mask(dataset: Dataset) -> CandidateSource | None:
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
