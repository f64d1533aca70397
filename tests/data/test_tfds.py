import io
import json
import struct
import sys

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

from pll_jax import InputError, load_dataset
from pll_jax.data.sources.tfds import find_prepared

IMAGES = np.random.default_rng(0).integers(256, size=(6, 4, 5, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def builder_class():
    import tensorflow_datasets as tfds

    class TinyShapes(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(4, 5, 3)),
                "label": tfds.features.ClassLabel(names=["round", "square"]),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("image", "label"),
                disable_shuffling=True,
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples(6), "test": self._generate_examples(2)}

        def _generate_examples(self, rows):
            for row in range(rows):
                png = io.BytesIO()
                Image.fromarray(IMAGES[row]).save(png, "png")
                yield row, {"image": png.getvalue(), "label": row % 2}

    return TinyShapes


@pytest.fixture(autouse=True)
def without_cloud_storage(monkeypatch):
    """As in TFDS 4.9.9, the storage is on. A request to it fails the test before it is made."""
    from tensorflow_datasets.core.utils import gcs_utils

    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", False)
    monkeypatch.setattr(gcs_utils, "exists", lambda path: pytest.fail(f"Asked for {path}"))


def assert_is_tiny_shapes(dataset):
    np.testing.assert_array_equal(dataset.features, IMAGES)
    assert dataset.test.labels.tolist() == [0, 1]
    assert dataset.class_names == ("round", "square")


def test_prepares_a_data_set_and_finds_it_again(builder_class, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "array_record", None)  # As on macOS and Windows.
    assert_is_tiny_shapes(load_dataset("tfds:tiny_shapes", data_dir=tmp_path))
    monkeypatch.setattr("tensorflow_datasets.builder", None)
    for data_dir in (tmp_path, tmp_path / "tiny_shapes" / "1.0.0"):
        assert_is_tiny_shapes(load_dataset("tfds:tiny_shapes", data_dir=data_dir))


@pytest.fixture
def tfrecord_copy(builder_class, tmp_path):
    """A prepared MNIST folder in TFRecord format, which TFDS writes only through TensorFlow."""
    load_dataset("tfds:tiny_shapes", data_dir=tmp_path)
    folder = (tmp_path / "tiny_shapes").rename(tmp_path / "mnist") / "1.0.0"
    for shard in list(folder.glob("*.parquet-*")):
        records = pyarrow.parquet.read_table(shard).column(0).to_pylist()
        framed = [struct.pack("<QI", len(record), 0) + record + bytes(4) for record in records]
        shard.with_name(
            shard.name.replace("parquet", "tfrecord").replace("tiny_shapes", "mnist")
        ).write_bytes(b"".join(framed))
        shard.unlink()
    info = folder / "dataset_info.json"
    info.write_text(info.read_text().replace("parquet", "tfrecord").replace("tiny_shapes", "mnist"))
    return folder


def test_reads_prepared_tfrecords_without_tensorflow(tfrecord_copy, tmp_path):
    assert_is_tiny_shapes(load_dataset("mnist", data_dir=tmp_path))


def test_a_cut_off_shard_is_named(tfrecord_copy, tmp_path):
    (shard,) = tfrecord_copy.glob("*train.tfrecord-*")
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{shard.name} is cut off"):
        load_dataset("mnist", data_dir=tmp_path)


def test_unknown_name(tmp_path):
    with pytest.raises(InputError, match="Unknown data set 'tfds:no_such_set'"):
        load_dataset("tfds:no_such_set", data_dir=tmp_path)


def test_prepared_copies_are_told_apart_by_name_config_and_version(tmp_path):
    for path in ("mnist/3.0.1", "mnist/3.0.10", "emnist/mnist/3.1.0", "emnist/byclass/3.1.0"):
        (tmp_path / path).mkdir(parents=True)
        info = dict(zip(["name", "configName"], path.split("/")[:-1], strict=False))
        (tmp_path / path / "dataset_info.json").write_text(json.dumps(info))
    (tmp_path / "emnist/.config").mkdir()
    (tmp_path / "emnist/.config/metadata.json").write_text('{"default_config_name": "byclass"}')
    assert find_prepared("mnist", tmp_path) == tmp_path / "mnist/3.0.10"
    assert find_prepared("mnist:3.0.1", tmp_path) == tmp_path / "mnist/3.0.1"
    assert find_prepared("emnist/mnist", tmp_path) == tmp_path / "emnist/mnist/3.1.0"
    assert find_prepared("emnist", tmp_path) == tmp_path / "emnist/byclass/3.1.0"


def test_images_of_mixed_sizes_are_resized(builder_class, tmp_path, caplog):
    import tensorflow_datasets as tfds

    class MixedShapes(builder_class):
        def _info(self):
            label = tfds.features.ClassLabel(num_classes=2)
            features = {"image": tfds.features.Image(shape=(None, None, 3)), "label": label}
            features = tfds.features.FeaturesDict(features)
            return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

        def _generate_examples(self, rows):
            for row in range(rows):
                png = io.BytesIO()
                Image.new("RGB", (9 + row, 50), (row, 100, 200)).save(png, "png")
                yield row, {"image": png.getvalue(), "label": row % 2}

    for side, options in (32, {}), (7, {"image_size": 7}):
        dataset = load_dataset("tfds:mixed_shapes", data_dir=tmp_path, **options)
        assert dataset.features.shape == (6, side, side, 3)
        assert dataset.test.features.shape == (2, side, side, 3)
        assert (dataset.features[4] == [4, 100, 200]).all()
    assert caplog.text.count("mixed sizes") == 1


def test_a_clash_with_protobuf_is_not_blamed_on_the_data(tfrecord_copy, tmp_path, monkeypatch):
    def clash(name):
        raise RuntimeError("Detected mismatched Protobuf Gencode/Runtime major versions")

    monkeypatch.setattr("importlib.import_module", clash)
    with pytest.raises(InputError, match=r"not at fault.*upgrade protobuf"):
        load_dataset("mnist", data_dir=tmp_path)
