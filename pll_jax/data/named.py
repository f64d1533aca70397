"""The data sets that can be loaded by name."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pll_jax.data import mnist, real_world, uci
from pll_jax.data.dataset import Dataset, with_test_split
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
    short_name = str(name).removeprefix(_TFDS_PREFIX)
    if short_name and short_name != str(name) and short_name not in mnist.SOURCES:
        return load_tfds(short_name, data_root(data_dir))
    require_choice("data set", short_name, [*_LOADERS, f"{_TFDS_PREFIX}NAME"])
    return _LOADERS[short_name](data_root(data_dir))


def _load_digits(_: Path) -> Dataset:
    """scikit-learn's 8 x 8 digits, with a fixed fifth as the test split."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.round(digits.images * (255 / 16)).astype(np.uint8)
    return with_test_split(Dataset(images, labels=digits.target, name="digits"))


_LOADERS: dict[str, Callable[[Path], Dataset]] = {
    "digits": _load_digits,
    **{name: functools.partial(mnist.load_mnist_family, name) for name in mnist.SOURCES},
    **{name: functools.partial(real_world.load_real_world, name) for name in real_world.FILES},
    **{name: functools.partial(uci.load_uci, name) for name in uci.SOURCES},
}
