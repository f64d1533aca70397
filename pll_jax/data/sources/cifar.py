"""CIFAR-10 (Krizhevsky), and CIFAR-10N (Wei et al.): three people's votes on each of its images."""

import dataclasses
import pickletools
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax.data.candidates import one_hot
from pll_jax.data.dataset import Dataset, labels_of
from pll_jax.data.sources.download import download
from pll_jax.data.sources.locations import find_files
from pll_jax.labels.annotations import Annotations

ARCHIVE = "cifar-10-binary.tar.gz"
SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
VOTES_FILE = "CIFAR-10_human.pt"
VOTERS = ("random_label1", "random_label2", "random_label3")

_URL = f"https://www.cs.toronto.edu/~kriz/{ARCHIVE}"
_VOTES_PAGE = "https://github.com/UCSC-REAL/cifar-10-100n"
_CLASSES = (
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
)
_RECORD = np.dtype([("label", "u1"), ("image", "u1", (3, 32, 32))])


def load_cifar10(root: Path) -> Dataset:
    """From the binary version under `root`, unpacked or not; else it downloads that."""
    if paths := find_files(root, BATCHES):
        place, batches = paths[0].parent, [path.read_bytes() for path in paths]
    else:
        (place,) = find_files(root, [ARCHIVE]) or [
            download(_URL, root / "cifar10" / ARCHIVE, dataset="cifar10", sha256=SHA256)
        ]
        batches = _unpack(place)
    if not batches[0] or len(batches[0]) % _RECORD.itemsize or len(set(map(len, batches))) > 1:
        raise InputError(f"A batch of CIFAR-10 in {place} is cut off. Fetch {ARCHIVE} again.")
    return _split(b"".join(batches[:-1]), test=_split(batches[-1], test=None))


def load_cifar10n(root: Path) -> Dataset:
    """A training image's candidates are the labels that it got a vote for."""
    if (paths := find_files(root, [VOTES_FILE])) is None:
        raise InputError(
            f"{VOTES_FILE} is not in or below {root}. Download it from the folder data of "
            f"{_VOTES_PAGE} (CC BY-NC 4.0) and put it there, or give its folder as data_dir."
        )
    images = load_cifar10(root)
    clean, *by_voter = _read_labels(paths[0], ["clean_label", *VOTERS], len(images))
    if (clean != labels_of(images, "")).any():
        raise InputError(f"{paths[0]} is not in the order of CIFAR-10's batches. Fetch it again.")
    votes = np.stack([one_hot(labels, len(_CLASSES)) for labels in by_voter])
    voters, rows = np.indices(votes.shape[:2]).reshape(2, -1)
    annotations = Annotations(
        annotators=VOTERS,
        rows=rows,
        voters=voters,
        votes=np.concatenate(votes),
        is_certain=np.zeros(len(images), bool),
        is_audited=np.zeros(len(images), bool),
    )
    return dataclasses.replace(
        images, candidates=votes.max(axis=0), annotations=annotations, name="cifar10n"
    )


def _unpack(path: Path) -> list[bytes]:
    try:
        with tarfile.open(path, "r|gz") as archive:
            files = ((Path(member.name).name, archive.extractfile(member)) for member in archive)
            found = {name: file.read() for name, file in files if file and name in BATCHES}
        return [found[name] for name in BATCHES]
    except (tarfile.TarError, EOFError, zlib.error, KeyError) as error:
        raise InputError(f"{path} is cut off or damaged. Delete it, or fetch it again.") from error


def _split(content: bytes, *, test: Dataset | None) -> Dataset:
    records = np.frombuffer(content, _RECORD)
    images = np.ascontiguousarray(records["image"].transpose(0, 2, 3, 1))
    return Dataset(
        images,
        labels=records["label"],
        class_names=_CLASSES,
        mirrorable=True,
        name="cifar10",
        test=test,
    )


def _read_labels(path: Path, names: list[str], rows: int) -> list[np.ndarray]:
    """PyTorch saved them in a pickle, which is never loaded: its strings are merely listed.

    An array's bytes are the first string after its name that is not text.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            (pickle,) = (name for name in archive.namelist() if name.endswith("data.pkl"))
            operations = pickletools.genops(archive.read(pickle))
            strings = [value for _, value, _ in operations if isinstance(value, str)]
        after = (strings[strings.index(name) + 1 :] for name in names)
        found = (next(s for s in rest if s and not s[0].isprintable()) for rest in after)
        arrays = [np.frombuffer(s.encode("latin-1"), f"<u{len(s) / rows:g}") for s in found]
        if max(array.max() for array in arrays) >= len(_CLASSES):
            raise ValueError("A label is no class.")
    except (zipfile.BadZipFile, zlib.error, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged, or does not hold CIFAR-10N's labels. Download the raw file from "
            f"{_VOTES_PAGE}."
        ) from error
    return [array.astype(int) for array in arrays]
