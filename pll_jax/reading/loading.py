"""Loads a data set by its name, or from a user's file."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax._base.errors import InputError, require_choice
from pll_jax._base.files import PathLike
from pll_jax.data.dataset import Dataset, with_test_split
from pll_jax.data.sources import cifar, mnist, uci
from pll_jax.data.sources.array_folder import FEATURES_FILE, load_array_folder
from pll_jax.data.sources.locations import data_root
from pll_jax.data.sources.tfds import load_tfds
from pll_jax.reading import real_world
from pll_jax.reading.layout import Layout

_TFDS_PREFIX = "tfds:"

_log = logging.getLogger(__name__)


def load_dataset(name: PathLike, *, data_dir: PathLike | None = None, **layout: Any) -> Dataset:
    """Loads a data set from local files, or else downloads it.

    Args:
        name: A name such as ``"mnist"``, ``tfds:NAME``, or the path of a file or a folder.
        data_dir: The folder that holds the files, or a folder above it. Downloads go there too.
            The default is ``PLL_JAX_DATA``, else the user's cache.
        **layout: How to read a file, such as ``candidates_column="birds"``.
    """
    options, text = Layout.of(layout), str(name)
    is_name = isinstance(name, str) and (name in _LOADERS or name.startswith(_TFDS_PREFIX))
    is_arrays = not is_name and text and (Path(text).expanduser() / FEATURES_FILE).is_file()
    is_path = not is_name and text and (Path(text).exists() or Path(text).suffix or "/" in text)
    if is_path and not is_arrays:
        return _load_file(name, options)
    short_name = text.removeprefix(_TFDS_PREFIX)
    is_tfds = short_name and short_name != text and short_name not in mnist.SOURCES
    if is_tfds:
        options = dataclasses.replace(options, image_size=Layout.image_size)
    if options.votes is not None or options.corrections is not None or options != Layout():
        raise InputError(f"The options for reading a file do not apply to the data set {name}.")
    if is_arrays:
        return load_array_folder(Path(text).expanduser())
    if is_tfds:
        return load_tfds(short_name, data_root(data_dir), layout.get("image_size"))
    require_choice("data set", short_name, [*_LOADERS, f"{_TFDS_PREFIX}NAME"])
    return _LOADERS[short_name](data_root(data_dir))


def _load_file(path: PathLike, layout: Layout) -> Dataset:
    """Fully labelled data gets no candidate sets, so that a generator can draw them."""
    from pll_jax.reading.files import read_file  # It brings in pandas.
    from pll_jax.reading.survey import survey, survey_text

    examples = read_file(path, layout)
    _log.info("%s", survey_text(examples.path, survey(examples)))
    dataset = examples.dataset()
    is_plain = examples.is_fully_labelled and examples.labels is None and dataset.labels is not None
    return dataclasses.replace(dataset, candidates=None) if is_plain else dataset


def _load_digits(_: Path) -> Dataset:
    """scikit-learn's 8 x 8 digits, with a fixed fifth as the test split."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.round(digits.images * (255 / 16)).astype(np.uint8)
    return with_test_split(Dataset(images, labels=digits.target, name="digits"))


_LOADERS: dict[str, Callable[[Path], Dataset]] = {
    "digits": _load_digits,
    "cifar10": cifar.load_cifar10,
    "cifar10n": cifar.load_cifar10n,
    **{name: functools.partial(mnist.load_mnist_family, name) for name in mnist.SOURCES},
    **{name: functools.partial(real_world.load_real_world, name) for name in real_world.FILES},
    **{name: functools.partial(uci.load_uci, name) for name in uci.SOURCES},
}
