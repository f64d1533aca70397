"""Images that a table lists, or that a folder holds."""

import functools
import os
import re
import sys
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.text import folded
from pll_jax.data.sources.locations import walk
from pll_jax.reading.formats.images import SUFFIXES, Place, common_shape, read_images, white_of
from pll_jax.reading.sheet import Column, Sheet, as_texts

_LARGEST_FOR_PIXELS = 32
_FEW = 8  # So few sentences are more likely the names of classes.
# A web address, one in a bucket, or a path on Label Studio's server, without any query.
_SERVED = re.compile(r"(?:.*/local-files/\?d=|\w+://[^/]*/|/?(?:data/)?upload/)([^?#]+).*")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before an uploaded name.


def names_images(column: Column) -> bool:
    paths = (_as_path(cell).lower() for cell in column.sample)
    return 2 * sum(path.endswith(SUFFIXES) for path in paths) > len(column.sample)


def is_input(column: Column) -> bool:
    """Whether it holds what annotators look at: photos or free text."""
    return names_images(column) or column.is_free_text


def is_shown(column: Column) -> bool:
    """`is_input`, even where each photo or text stands in many rows."""
    distinct = Column(column.name, as_texts(list(dict.fromkeys(column.sample))))
    return (
        not column.is_numeric
        and is_input(distinct)
        and (distinct.count > _FEW or column.is_free_text or names_images(column))
    )


def _as_path(cell: str) -> str:
    """Of an address, the path alone."""
    served = _SERVED.fullmatch(cell)
    return urllib.parse.unquote(served[1]) if served else cell.replace("\\", "/")


def images_in(folder: Path) -> list[Path]:
    return [
        home / name
        for home, names in walk(folder)
        for name in names
        if name.lower().endswith(SUFFIXES) and not name.startswith(".")
    ]


def locate(sheet: Sheet, cells: Sequence[str]) -> list[Path | None]:
    """Finds each path from the table's folder, or else as the end of just one path below it.

    The extension may be left out. Of an address, the name is enough. Nothing is downloaded.
    """
    folder = sheet.path.parent

    @functools.cache
    def by_name() -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for path in images_in(folder):
            found.setdefault(folded(path.name), []).append(path)
            found.setdefault(folded(path.stem), []).append(path)
        return found

    def ending_in(given: str) -> list[Path]:
        ending = "/" + folded(Path(given).as_posix())
        return [
            path
            for path in by_name().get(folded(Path(given).name), [])
            if any(
                folded(f"/{p.as_posix()}").endswith(ending) for p in (path, path.with_suffix(""))
            )
        ]

    def find(cell: str) -> Path | None:
        given = _as_path(cell)
        is_served = bool(_SERVED.fullmatch(cell))
        # Unlike Path.is_file, it does not fail on a name that is too long.
        if not is_served and Path(given).suffix and os.path.isfile(folder / given):  # noqa: PTH113
            return folder / given
        spellings, parts = [given], given.split("/")
        if is_served:
            spellings += ["/".join(parts[start:]) for start in range(1, len(parts))]
            spellings.append(_UPLOAD_PREFIX.sub("", parts[-1]))
        matches = next(filter(None, map(ending_in, spellings)), [])
        return matches[0] if len(matches) == 1 else None

    return list(map(find, cells))


def read_listed(
    sheet: Sheet, column: Column, shape: int | tuple[int, ...], white: int | None
) -> tuple[np.ndarray, int]:
    """The pixels, and the value of white in 16-bit images, which it finds unless it is given.

    `shape` is the shape of an image, or a limit on the pixels of its longer side.
    """
    place, paths = functools.partial(sheet.place, column), _listed_paths(sheet, column)
    if isinstance(shape, int):
        shape = common_shape(paths, place, longest_side=shape)
    white = white or white_of(paths, place)
    return read_images(paths, place, shape, white), white


class ImageFiles(NamedTuple):
    """Images that stay on disk, for a pretrained encoder."""

    paths: list[str]  # Absolute.
    are_small_and_grey: bool  # As digits are, which an encoder of photos does not suit.


def open_listed(sheet: Sheet, column: Column) -> ImageFiles:
    return open_images(_listed_paths(sheet, column), functools.partial(sheet.place, column))


def open_images(paths: Sequence[Path], place: Place) -> ImageFiles:
    """Reads each header, so that a broken file is named before any work is done."""

    def shape(at: int) -> tuple[int, ...]:
        return common_shape([paths[at]], lambda _: place(at), longest_side=sys.maxsize)

    shapes = set(map(shape, range(len(paths))))
    are_small_and_grey = all(len(one) == 2 and max(one) <= _LARGEST_FOR_PIXELS for one in shapes)
    return ImageFiles([str(path.resolve()) for path in paths], are_small_and_grey)


def _listed_paths(sheet: Sheet, column: Column) -> list[Path]:
    paths, owners = [], dict[Path, str]()
    for position, path in enumerate(locate(sheet, column.cells)):
        if path is None:
            raise InputError(
                f"{sheet.place(column, position)}: {column.cells[position]!r} is not one image "
                f"file in or below {sheet.path.parent.resolve()}. Give its path from there."
            )
        cell = column.cells[position]
        stem = _UPLOAD_PREFIX.sub("", Path(_as_path(cell)).name)
        address = f"{Path(_as_path(cell)).parent}/{stem}"
        if "://" in cell and owners.setdefault(path, address) != address:
            raise InputError(
                f"{sheet.place(column, position)}: {cell!r} and {owners[path]!r} would both be "
                f"{path}. Keep the photos in folders that are named as in their addresses."
            )
        paths.append(path)
    return paths
