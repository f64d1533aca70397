"""Classification data from TensorFlow Datasets. Reading a prepared copy needs no TensorFlow."""

import dataclasses
import importlib
import logging
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from pll_jax._base.errors import InputError, describe_failure
from pll_jax._base.files import read_json
from pll_jax._base.limits import MOST_VALUES, require_at_most
from pll_jax.data.dataset import Dataset
from pll_jax.data.sources.locations import walk

USUAL_SIDE = 32
_BILINEAR = Image.Resampling.BILINEAR
_INFO_FILE = "dataset_info.json"
_HELD_OUT_SPLITS = ("test", "validation")

_log = logging.getLogger(__name__)


class _MixedSizesError(Exception):
    pass


def load_tfds(name: str, root: Path, side: int | None = None) -> Dataset:
    """Images become squares of this `side`. Without one, only images of mixed sizes are resized."""
    folder = find_prepared(name, root) or _prepare(name, root)
    try:
        return read_prepared(name, folder, side)
    except _MixedSizesError:
        size = f"{USUAL_SIDE} x {USUAL_SIDE}"
        _log.warning("Note: Images of mixed sizes become %s. --image_size sets another.", size)
        return read_prepared(name, folder, USUAL_SIDE)


def find_prepared(name: str, root: Path) -> Path | None:
    """The newest prepared copy of ``NAME[/CONFIG][:VERSION]``, under `root` or TFDS's folder."""
    tfds_root = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    for base in (root, tfds_root):
        prepared = [folder for folder, files in walk(base.resolve()) if _INFO_FILE in files]
        if versions := [folder for folder in prepared if _is_copy_of(name, folder)]:
            return max(versions, key=lambda folder: [int(n) for n in folder.name.split(".")])
    return None


def _is_copy_of(name: str, folder: Path) -> bool:
    """Checks the metadata, since folder names mislead: EMNIST has a config called mnist."""
    spec, _, version = name.partition(":")
    dataset, _, config = spec.partition("/")
    is_version = re.fullmatch(r"\d+\.\d+\.\d+", folder.name) and version in ("", folder.name)
    if dataset not in folder.parts or not is_version:
        return False
    info = read_json(folder / _INFO_FILE)
    defaults = folder.parent.parent / ".config" / "metadata.json"
    if not config and info.get("configName") and defaults.exists():
        config = read_json(defaults).get("default_config_name", "")
    return info.get("name") == dataset and info.get("configName", "") == config


def read_prepared(name: str, folder: Path, side: int | None = None) -> Dataset:
    tfds = _library()
    try:
        builder = tfds.builder_from_directory(folder)
        splits = [split for split in _HELD_OUT_SPLITS if split in builder.info.splits]
        test = next(
            filter(None, (_read_split(name, builder, split, side) for split in splits)), None
        )
        if (training := _read_split(name, builder, "train", side)) is None:
            raise InputError(f"The train split of tfds:{name} has no labels.")
        if test is not None and test.features.shape[1:] != training.features.shape[1:]:
            raise _MixedSizesError
        return dataclasses.replace(training, test=test)
    except (InputError, _MixedSizesError):
        raise
    except Exception as error:  # TFDS passes on whatever its file formats raise.
        raise InputError(
            f"The prepared data in {folder} cannot be read ({describe_failure(error)}). "
            "If it is damaged, move it away, and it is prepared again."
        ) from error


def _library() -> Any:
    """Loaded whole, so that a fault of the installation is not taken for one of the data."""
    try:
        importlib.import_module("tensorflow_datasets.core")
    except Exception as error:  # protobuf raises a kind of its own.
        cure = "Install it again."
        if "protobuf" in str(error).lower():
            cure = 'Run pip install --upgrade protobuf, or pip install "tensorflow-metadata<1.18".'
        raise InputError(
            f"tensorflow-datasets does not load ({describe_failure(error)}). The data is not at "
            f"fault. {cure}"
        ) from error
    return importlib.import_module("tensorflow_datasets")


def _prepare(name: str, root: Path) -> Path:
    tfds = _library()
    try:
        # Only this switch keeps TFDS from asking Google Cloud Storage for the metadata.
        with mock.patch.object(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True):
            # Of the formats that need no TensorFlow, TFDS has only this one on every system.
            builder = tfds.builder(name, data_dir=root, file_format="parquet")
            builder.download_and_prepare()
    except tfds.core.registered.DatasetNotFoundError as error:
        raise InputError(
            f"Unknown data set 'tfds:{name}'. tensorflow_datasets.list_builders() lists the names."
        ) from error
    except ImportError as error:
        raise InputError(
            f"Preparing tfds:{name} needs a missing package ({str(error).splitlines()[-1]}). "
            "Install pll-jax with its [tf] extra."
        ) from error
    except Exception as error:  # Each data set brings its own download and parsing code.
        raise InputError(
            f"tfds:{name} is not in {root}, and preparing it failed ({describe_failure(error)}). "
            "Check the name and the network, or give a prepared copy's folder as data_dir."
        ) from error
    return Path(builder.data_dir)


def _read_split(name: str, builder: Any, split: str, side: int | None) -> Dataset | None:
    """Returns None for a split whose labels are withheld."""
    info = builder.info
    keys = info.supervised_keys or ("image", "label")
    if split not in info.splits or not all(isinstance(k, str) and k in info.features for k in keys):
        raise InputError(f"tfds:{name} has no {split!r} split of (input, label) pairs.")
    input_key, label_key = keys[:2]
    if not hasattr(info.features[label_key], "names"):
        raise InputError(
            f"tfds:{name} is not classification data: {label_key!r} is no class label."
        )
    is_images = len(getattr(info.features[input_key], "shape", ())) == 3
    if side:
        if not is_images:
            raise InputError(f"tfds:{name} has no images, so image_size does not apply.")
        values = info.splits[split].num_examples * side**2 * 3
        require_at_most("The set of images", values, MOST_VALUES, "values")
    examples: list[tuple[Any, int]] = []
    for row in _examples(builder, split):
        examples.append((_square(row[input_key], side) if side else row[input_key], row[label_key]))
        if np.shape(examples[-1][0]) != np.shape(examples[0][0]):
            if is_images and not side:
                raise _MixedSizesError
            raise InputError(
                f"The examples of tfds:{name} differ in shape. Make a Dataset of them."
            )
    if len(examples) != info.splits[split].num_examples:
        raise EOFError(f"the {split} split is cut off")
    features, labels = (np.array(column) for column in zip(*examples, strict=True))
    if (labels < 0).all():
        return None
    if features.ndim == 4 and features.shape[-1] == 1:
        features = features[..., 0]
    class_names = info.features[label_key].names
    return Dataset(features, labels=labels, class_names=class_names, name=name)


def _square(pixels: np.ndarray, side: int) -> np.ndarray:
    channels = map(Image.fromarray, np.moveaxis(pixels, -1, 0).astype(np.float32))
    resized = np.dstack([np.asarray(one.resize((side, side), _BILINEAR)) for one in channels])
    return (resized.round() if pixels.dtype.kind in "iu" else resized).astype(pixels.dtype)


def _examples(builder: Any, split: str) -> Iterator[dict[str, Any]]:
    if builder.info.file_format.value != "tfrecord":
        source = builder.as_data_source(split)
        yield from (source[index] for index in range(len(source)))
        return
    for shard in builder.info.splits[split].filepaths:
        yield from map(builder.info.features.deserialize_example_np, _records(Path(shard)))


def _records(path: Path) -> Iterator[bytes]:
    """TFDS reads TFRecord files only through TensorFlow. A record is: length, CRC, data, CRC."""
    with path.open("rb") as file:
        while header := file.read(12):
            (length, _) = struct.unpack("<QI", header)
            record = file.read(length + 4)
            if len(record) < length + 4:
                raise EOFError(f"{path.name} is cut off")
            yield record[:length]
