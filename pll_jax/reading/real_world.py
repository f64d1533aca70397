"""The five data sets whose candidate sets are real. Their terms bar redistribution."""

import dataclasses
from pathlib import Path

from pll_jax._base.errors import InputError
from pll_jax.data.dataset import Dataset
from pll_jax.data.sources.locations import find_files
from pll_jax.reading.layout import Layout

FILES = {
    "lost": "lost.mat",
    "msrcv2": "MSRCv2.mat",
    "birdsong": "BirdSong.mat",
    "fgnet": "FG-NET.mat",
    "yahoo_news": "Yahoo! News.mat",
}
_PAGE = "https://palm.seu.edu.cn/zhangml/Resources.htm#partial_data"


def load_real_world(name: str, root: Path) -> Dataset:
    paths = find_files(root, [FILES[name]])
    if paths is None:
        raise InputError(
            f"{FILES[name]} is not in or below {root}. Download its RAR archive from {_PAGE} "
            "(academic use only; not to be redistributed) and unpack it there, or give the "
            "folder that holds it as data_dir."
        )
    from pll_jax.reading.files import read_file  # It brings in pandas.

    dataset = read_file(paths[0], Layout()).dataset()
    if dataset.allow_missing:
        raise InputError(f"{paths[0]} has NaN among its features, unlike the original. Fetch that.")
    # FG-NET's classes are ages.
    return dataclasses.replace(dataset, name=name, ordered=name == "fgnet")
