"""The data sets that can be loaded by name."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pll_jax.data import mnist, real_world, uci
from pll_jax.data.dataset import Dataset
from pll_jax.data.locations import data_root
from pll_jax.data.tfds import load_tfds
from pll_jax.errors import require_choice
from pll_jax.files import PathLike

_TFDS_PREFIX = "tfds:"


def load_dataset(name: str, *, data_dir: PathLike | None = None) -> Dataset:
    """Loads a data set from local files, or else downloads it.

    Args:
        name: One of the names in docs/data.md, or ``tfds:NAME``.
        data_dir: The folder that holds the files, or a folder above it. Downloads go there too.
            The default is ``PLL_JAX_DATA``, else the user's cache.
    """
    short_name = name.removeprefix(_TFDS_PREFIX)
    if short_name and short_name != name and short_name not in mnist.SOURCES:
        return load_tfds(short_name, data_root(data_dir))
    require_choice("data set", short_name, [*_LOADERS, f"{_TFDS_PREFIX}NAME"])
    return _LOADERS[short_name](data_root(data_dir))


def _load_digits(_: Path) -> Dataset:
    """scikit-learn's 8 x 8 digits, with a fixed, stratified fifth as the test split."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    images = np.round(digits.images * (255 / 16)).astype(np.uint8)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.2, random_state=0, stratify=digits.target
    )
    test = Dataset(test_images, labels=test_labels, name="digits")
    return Dataset(train_images, labels=train_labels, name="digits", test=test)


_LOADERS: dict[str, Callable[[Path], Dataset]] = {
    "digits": _load_digits,
    **{name: functools.partial(mnist.load_mnist_family, name) for name in mnist.SOURCES},
    **{name: functools.partial(real_world.load_real_world, name) for name in real_world.FILES},
    **{name: functools.partial(uci.load_uci, name) for name in uci.SOURCES},
}
