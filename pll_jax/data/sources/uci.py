"""The four fully labelled UCI data sets from which MGPLL's synthetic tasks are made."""

import dataclasses
from pathlib import Path

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax.data.dataset import Dataset
from pll_jax.data.sources.download import download
from pll_jax.data.sources.labelled_text import read_labelled_text
from pll_jax.data.sources.locations import find_files

_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    folder: str
    checksums: dict[str, str]  # SHA-256 of each file.
    shape: tuple[int, int]
    num_classes: int


SOURCES = {
    "ecoli": Source(
        folder="ecoli",
        checksums={
            "ecoli.data": "008bd8fbb1d8b34040c3c8c4e987cac2a7ebf116e008b140cc6441be5261ba1d",
        },
        shape=(336, 7),
        num_classes=8,
    ),
    "vehicle": Source(
        folder="statlog/vehicle",
        checksums={
            "xaa.dat": "7fd869de06e71e027cfd8d2a4720d0e3cbead77fef5a8a1d81fa628bb61d6d2d",
            "xab.dat": "eb9b39becd4d0c4e77e2a5d47732d83960b6418243eac39da261a290178ee0f7",
            "xac.dat": "4975a47f907d7dab052518f5aceefab03c9eb50d52b108e7641bc7bf2982ed06",
            "xad.dat": "4d026d84e318e4a7d60d207c84475d3caa869f499276bd58cdee386ca628c678",
            "xae.dat": "b65fc1395cb068b9f579796969dc80944124c42b5d7cbd92a19b34bfd6173309",
            "xaf.dat": "297d6811d98c355819addd03678b8a8ac4f8355ca7c556bae2f1f2427afad97c",
            "xag.dat": "e343075bc28293062f1ca82d955c1406235e3d63c419c5ef67ebb9e8516e1eec",
            "xah.dat": "4befe2b54c121bc94fbc4599196180b33e646c7a52a345d1f91d90666e260480",
            "xai.dat": "74781b1c689c3e4899f6021f55a054bf020cf38f74d699faeb6ad72c724af92e",
        },
        shape=(846, 18),
        num_classes=4,
    ),
    "segment": Source(
        folder="statlog/segment",
        checksums={
            "segment.dat": "d8985260e6e47056da89a4e4124c82ee88fd6072e0db139484c50ff4b390cd82",
        },
        shape=(2310, 19),
        num_classes=7,
    ),
    "satimage": Source(
        folder="statlog/satimage",
        checksums={
            "sat.trn": "e896dc88a960fa2404160fc4c3cb3dc53fcf4afd80ba920bf2d261bd42d12613",
            "sat.tst": "4b9167b8a92baafafed7c8809aef86d0683a5e685c19d98d119fa6974f0f2479",
        },
        shape=(6435, 36),
        num_classes=6,
    ),
}


def load_uci(name: str, root: Path) -> Dataset:
    """Looks for UCI's own files, then for NAME.csv with the label last; then downloads."""
    source = SOURCES[name]
    paths = find_files(root, list(source.checksums)) or find_files(root, [f"{name}.csv"])
    paths = paths or [
        download(f"{_URL}/{source.folder}/{file}", root / name / file, dataset=name, sha256=sha256)
        for file, sha256 in source.checksums.items()
    ]
    parts = [read_labelled_text(path, num_features=source.shape[1]) for path in paths]
    features, texts = (np.concatenate(column) for column in zip(*parts, strict=True))
    class_names, labels = np.unique(texts, return_inverse=True)
    if (features.shape, len(class_names)) != (source.shape, source.num_classes):
        raise InputError(
            f"{name} has {source.shape[0]} rows in {source.num_classes} classes, but there are "
            f"{len(features)} in {len(class_names)} in {', '.join(map(str, paths))}. Delete what "
            "is cut off or altered to have the original downloaded."
        )
    return Dataset(features, labels=labels, class_names=class_names.tolist(), name=name)
