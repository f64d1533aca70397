"""MNIST, Fashion-MNIST and KMNIST, from local IDX files or from their makers' servers."""

import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pll_jax._base.errors import InputError
from pll_jax._base.identity import digest
from pll_jax.data.dataset import Dataset
from pll_jax.data.sources.download import download
from pll_jax.data.sources.idx import read_idx
from pll_jax.data.sources.locations import plain, walk
from pll_jax.data.sources.tfds import find_prepared, read_prepared

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
DEBIAN_ROOT = Path("/usr/share/datasets")

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    url: str
    checksums: tuple[str, ...]  # SHA-256 of the gzipped FILES.
    labels_digest: str  # The three sets share their file names; their training labels differ.
    class_names: tuple[str, ...]
    mirrorable: bool = False


SOURCES = {
    "mnist": Source(
        url="https://storage.googleapis.com/cvdf-datasets/mnist",
        checksums=(
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
        labels_digest="9a31298500a9",
        class_names=tuple("0123456789"),
    ),
    "fashion_mnist": Source(
        url="http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        checksums=(
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        labels_digest="6a348f3f2ae5",
        class_names=(
            "T-shirt/top",
            "Trouser",
            "Pullover",
            "Dress",
            "Coat",
            "Sandal",
            "Shirt",
            "Sneaker",
            "Bag",
            "Ankle boot",
        ),
        mirrorable=True,
    ),
    "kmnist": Source(
        url="http://codh.rois.ac.jp/kmnist/dataset/kmnist",
        checksums=(
            "51467d22d8cc72929e2a028a0428f2086b092bb31cfb79c69cc0a90ce135fde4",
            "e38f9ebcd0f3ebcdec7fc8eabdcdaef93bb0df8ea12bee65224341c8183d8e17",
            "edd7a857845ad6bb1d0ba43fe7e794d164fe2dce499a1694695a792adfac43c5",
            "20bb9a0ef54c7db3efc55a92eef5582c109615df22683c380526788f98e42a1c",
        ),
        labels_digest="0e2b9eb51152",
        class_names=("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"),
    ),
}


def load_mnist_family(name: str, root: Path) -> Dataset:
    """Looks under `root`, in Debian's package and for a prepared TFDS copy; then downloads."""
    home = root / name
    local = dict(_folders_with_files(name, root))
    if complete := [folder for folder, files in local.items() if len(files) == len(FILES)]:
        named = [folder for folder in complete if folder not in (root, root / "raw")]
        return _read(name, local[(named or complete)[0]])
    for folder, files in local.items():
        if folder != home:
            missing = ", ".join(file for file in FILES if file not in files)
            raise InputError(f"{folder} holds only part of {name}. Add {missing}, gzipped or not.")
    for folder, files in _folders_with_files(name, DEBIAN_ROOT):
        if len(files) == len(FILES):
            _log.info("%s is not in %s; reading it from %s", name, root, folder)
            return _read(name, files)
    if prepared := find_prepared(name, root):
        _log.info("Reading %s from %s", name, prepared)
        return read_prepared(name, prepared)

    source, files = SOURCES[name], local.get(home, {})
    for file, sha256 in zip(FILES, source.checksums, strict=True):
        if file not in files:
            url, path = f"{source.url}/{file}.gz", home / f"{file}.gz"
            files[file] = download(url, path, dataset=name, sha256=sha256)
    return _read(name, files)


def load_test_images(name: str, root: Path) -> Dataset:
    """The test split alone, which may be at hand when the training images are not."""
    for _, files in _folders_with_files(name, root):
        if files.keys() >= set(FILES[1:]):
            _require_identity(name, files[FILES[1]])
            return _read_split(name, files[FILES[2]], files[FILES[3]], test=None)
    test = load_mnist_family(name, root).test
    assert test is not None
    return test


def _folders_with_files(name: str, root: Path) -> Iterator[tuple[Path, dict[str, Path]]]:
    """Finds IDX files in `root` itself, in its ``raw`` folder, or in or below one named `name`."""
    for folder, file_names in walk(root):
        parts = [plain(part) for part in folder.relative_to(root).parts]
        if parts in ([], ["raw"]) or plain(name) in parts:
            present = {plain(found).removesuffix("gz"): folder / found for found in file_names}
            if files := {file: present[plain(file)] for file in FILES if plain(file) in present}:
                yield folder, files


def _read(name: str, files: dict[str, Path]) -> Dataset:
    train_images, train_labels, test_images, test_labels = (files[file] for file in FILES)
    _require_identity(name, train_labels)
    test = _read_split(name, test_images, test_labels, test=None)
    return _read_split(name, train_images, train_labels, test=test)


def _require_identity(name: str, train_labels: Path) -> None:
    found = digest(read_idx(train_labels, ndim=1))
    for other, source in SOURCES.items():
        if other != name and found == source.labels_digest:
            raise InputError(
                f"{train_labels.parent} holds {other}, not {name}; their files have the same "
                "names. Give another data_dir."
            )


def _read_split(name: str, images: Path, labels: Path, *, test: Dataset | None) -> Dataset:
    features, indices = read_idx(images, ndim=3), read_idx(labels, ndim=1)
    facts: Any = {fact: getattr(SOURCES[name], fact) for fact in ("class_names", "mirrorable")}
    try:
        return Dataset(features, labels=indices, name=name, test=test, **facts)
    except InputError as error:
        raise InputError(f"{images} and {labels} do not make a data set: {error}") from error
