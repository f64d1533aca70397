import dataclasses
import gzip
import hashlib
import importlib.util
import socket
import struct
from pathlib import Path

import numpy as np
import pytest

from pll_jax import InputError, load_dataset
from pll_jax.data.sources import download, mnist
from pll_jax.data.sources.idx import read_idx

IMAGES = np.random.default_rng(0).integers(256, size=(12, 5, 4), dtype=np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 10
DEBIAN_ROOT = mnist.DEBIAN_ROOT


@pytest.fixture(autouse=True)
def without_debian_package(monkeypatch, tmp_path):
    monkeypatch.setattr(mnist, "DEBIAN_ROOT", tmp_path / "debian")


def idx(array):
    return (
        struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()
    )


def write_files(folder, *, zipped=True, rename=str):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / (rename(name) + ".gz" * zipped) for name in mnist.FILES]
    for path, array in zip(paths, [IMAGES, LABELS, IMAGES[:3], LABELS[:3]], strict=True):
        path.write_bytes(gzip.compress(idx(array)) if zipped else idx(array))
    return paths


@pytest.fixture
def served(mirror, monkeypatch):
    paths = write_files(mirror / "kmnist")
    sums = tuple(hashlib.sha256(path.read_bytes()).hexdigest() for path in paths)
    source = dataclasses.replace(mnist.SOURCES["kmnist"], checksums=sums)
    monkeypatch.setitem(mnist.SOURCES, "kmnist", source)
    return paths


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("place", [".", "fashion_mnist", "FashionMNIST/raw", "a/b/fashion-mnist"])
def test_finds_local_files(tmp_path, place, zipped):
    write_files(tmp_path / place, zipped=zipped)
    dataset = load_dataset("fashion_mnist", data_dir=tmp_path)
    np.testing.assert_array_equal(dataset.features, IMAGES)
    np.testing.assert_array_equal(dataset.test.labels, LABELS[:3])
    assert dataset.class_names[9] == "Ankle boot"


def test_finds_dotted_names_through_the_environment(tmp_path, monkeypatch):
    write_files(tmp_path, zipped=False, rename=lambda name: name.replace("-idx", ".idx"))
    monkeypatch.setenv("PLL_JAX_DATA", str(tmp_path))
    assert len(load_dataset("tfds:mnist")) == 12


def test_does_not_take_a_sibling_for_the_data(tmp_path):
    write_files(tmp_path / "mnist")
    with pytest.raises(InputError, match="of kmnist is missing"):
        load_dataset("kmnist", data_dir=tmp_path)


def test_recognises_another_set_under_the_same_file_names(tmp_path, monkeypatch):
    write_files(tmp_path)
    source = dataclasses.replace(mnist.SOURCES["mnist"], labels_digest=mnist.digest(LABELS))
    monkeypatch.setitem(mnist.SOURCES, "mnist", source)
    with pytest.raises(InputError, match="holds mnist, not kmnist"):
        load_dataset("kmnist", data_dir=tmp_path)


def test_names_a_missing_file(tmp_path):
    write_files(tmp_path)[2].unlink()
    with pytest.raises(InputError, match="Add t10k-images-idx3-ubyte"):
        load_dataset("mnist", data_dir=tmp_path)


def test_names_files_that_do_not_belong_together(tmp_path):
    write_files(tmp_path)[1].write_bytes(idx(LABELS[:5]))
    with pytest.raises(InputError, match=r"train-labels.*do not make a data set"):
        load_dataset("mnist", data_dir=tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(idx(IMAGES))[:-30], "cut off"),
        (idx(IMAGES)[:-1], "cut off"),
        (idx(IMAGES)[:9], "cut off"),
        (b"", "cut off"),
        (idx(IMAGES) + b"\0", "damaged"),
        (gzip.compress(idx(IMAGES))[:-8] + bytes(8), "damaged"),
        (b"<html>Not found</html>", "not an IDX file of images"),
        (idx(LABELS), "not an IDX file of images"),
    ],
    ids=range(8),
)
def test_bad_files_are_named(tmp_path, content, message):
    (tmp_path / "images").write_bytes(content)
    with pytest.raises(InputError, match=f"images .*{message}"):
        read_idx(tmp_path / "images", ndim=3)


def test_downloads_only_what_is_missing(tmp_path, served):
    home = tmp_path / "data" / "kmnist"
    write_files(home)[0].unlink()
    served[1].unlink()
    np.testing.assert_array_equal(load_dataset("kmnist", data_dir=home.parent).features, IMAGES)
    assert len(list(home.iterdir())) == 4


def test_a_bad_download_leaves_no_file(tmp_path, served):
    served[1].write_bytes(served[1].read_bytes()[:-1])
    with pytest.raises(InputError, match=r"train-labels.*checksum"):
        load_dataset("kmnist", data_dir=tmp_path / "data")
    assert [path.name for path in (tmp_path / "data" / "kmnist").iterdir()] == [served[0].name]


def test_a_silent_server_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("PLL_JAX_MIRROR", f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(InputError, match="timed out"):
            load_dataset("mnist", data_dir=tmp_path)
    assert not any(map(Path.is_file, tmp_path.rglob("*")))


@pytest.mark.parametrize("name", mnist.SOURCES)
def test_addresses_and_checksums_are_those_of_tfds(name):
    package = Path(importlib.util.find_spec("tensorflow_datasets").origin).parent
    rows = [
        line.split() for line in (package / f"url_checksums/{name}.txt").read_text().splitlines()
    ]
    source = mnist.SOURCES[name]
    urls = [f"{source.url}/{file}.gz" for file in mnist.FILES]
    assert dict(zip(urls, source.checksums, strict=True)) == {row[0]: row[2] for row in rows}


def test_unknown_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'fashion_mnist'"):
        load_dataset("FashionMNIST")


def test_debians_fashion_mnist(monkeypatch):
    if not (DEBIAN_ROOT / "fashion-mnist").exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    monkeypatch.setattr(mnist, "DEBIAN_ROOT", DEBIAN_ROOT)
    dataset = load_dataset("fashion_mnist")
    assert dataset.features.shape == (60_000, 28, 28)
    assert np.bincount(dataset.test.labels).tolist() == [1000] * 10


def test_real_mnist(real_data):
    dataset = load_dataset("mnist", data_dir=real_data)
    assert (len(dataset), len(dataset.test)) == (60_000, 10_000)
    assert dataset.labels[:5].tolist() == [5, 0, 4, 1, 9]
