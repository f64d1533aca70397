"""Classification data from TensorFlow Datasets. Reading a prepared copy needs no TensorFlow."""

import dataclasses
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from pll_jax._base.errors import InputError, describe_failure
from pll_jax._base.files import read_json
from pll_jax.data.dataset import Dataset
from pll_jax.data.sources.locations import walk

_INFO_FILE = "dataset_info.json"
_HELD_OUT_SPLITS = ("test", "validation")


def load_tfds(name: str, root: Path) -> Dataset:
    return read_prepared(name, find_prepared(name, root) or _prepare(name, root))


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


def read_prepared(name: str, folder: Path) -> Dataset:
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder_from_directory(folder)
        splits = [split for split in _HELD_OUT_SPLITS if split in builder.info.splits]
        test = next(filter(None, (_read_split(name, builder, split) for split in splits)), None)
        if (training := _read_split(name, builder, "train")) is None:
            raise InputError(f"The train split of tfds:{name} has no labels.")
        return dataclasses.replace(training, test=test)
    except InputError:
        raise
    except Exception as error:  # TFDS passes on whatever its file formats raise.
        raise InputError(
            f"The prepared data in {folder} cannot be read ({describe_failure(error)}). "
            "Delete the folder to prepare it again."
        ) from error


def _prepare(name: str, root: Path) -> Path:
    import tensorflow_datasets as tfds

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


def _read_split(name: str, builder: Any, split: str) -> Dataset | None:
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
    examples = [(row[input_key], row[label_key]) for row in _examples(builder, split)]
    if len(examples) != info.splits[split].num_examples:
        raise EOFError(f"the {split} split is cut off")
    if len({np.shape(features) for features, _ in examples}) > 1:
        raise InputError(
            f"The examples of tfds:{name} differ in size. Resize them and make a pll_jax.Dataset."
        )
    features, labels = (np.array(column) for column in zip(*examples, strict=True))
    if (labels < 0).all():
        return None
    if features.ndim == 4 and features.shape[-1] == 1:
        features = features[..., 0]
    class_names = info.features[label_key].names
    return Dataset(features, labels=labels, class_names=class_names, name=name)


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
