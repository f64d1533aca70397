"""Image files, brought to one size."""

import collections
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from pll_jax._base.errors import InputError
from pll_jax._base.limits import MOST_VALUES, require_at_most

FULL_WHITE = 2**16 - 1
SUFFIXES: tuple[str, ...] = (
    ".png",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".pgm",
    ".ppm",
)
SUFFIXES += (".heic", ".heif")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "HEIF")
_LAST_BYTES = (b"\xff\xd9", b"IEND\xaeB`\x82")  # Of a whole JPEG and a whole PNG.

# Says, for a message, where the image at a position is listed.
Place = Callable[[int], str]

pillow_heif.register_heif_opener()


def common_shape(paths: Sequence[Path], place: Place, *, longest_side: int) -> tuple[int, ...]:
    """The most frequent size, shrunk to `longest_side`; with 3 channels if any image has colour."""
    sizes, has_colour = collections.Counter[tuple[int, int]](), False
    for position, path in enumerate(paths):
        with _opened(path, place(position)) as image:
            sizes[image.height, image.width] += 1
            has_colour |= Image.getmodebase(image.mode) != "L"
    usual = sizes.most_common(1)[0][0]
    factor = min(longest_side / max(usual), 1)
    return (*(max(round(factor * side), 1) for side in usual), *[3] * has_colour)


def white_of(paths: Sequence[Path], place: Place) -> int:
    """Sensors put 8, 10, 12 or 14 bits into 16. The brightest of all pixels tells how many."""
    brightest = 0
    for position, path in enumerate(paths):
        with _opened(path, place(position)) as image:
            if image.mode[0] == "I":
                brightest = max(brightest, int(np.asarray(image).max()))
    whites = (2**bits - 1 for bits in (8, 10, 12, 14))
    return next((white for white in whites if 0 < brightest <= white), FULL_WHITE)


def read_images(
    paths: Sequence[Path], place: Place, shape: tuple[int, ...], white: int
) -> np.ndarray:
    """uint8, ``[n, *shape]``."""
    require_at_most("The set of images", len(paths) * math.prod(shape), MOST_VALUES, "values")
    pixels, size = np.empty((len(paths), *shape), np.uint8), (shape[1], shape[0])
    for position, path in enumerate(paths):
        image = read_image(path, "RGB" if shape[2:] else "L", max(size), white, place(position))
        pixels[position] = np.asarray(image.resize(size))
    return pixels


def read_image(path: Path, mode: str, needed_side: int, white: int, place: str = "") -> Image.Image:
    """Upright, opaque and with 8 bits. It may come shrunk, down to twice the `needed_side`."""
    with _opened(path, place) as image:
        image.draft(None, (2 * needed_side,) * 2)  # A large JPEG decodes faster at a small size.
        return _opaque(ImageOps.exif_transpose(image), white).convert(mode)


def image_digest(path: Path) -> bytes:
    """The SHA-256 of an image file. Refuses one that is no image or is cut off."""
    with _opened(path, "") as image:
        content = path.read_bytes()
        # Decoding is slow, so it is kept for files whose end leaves a doubt.
        if not content.endswith(_LAST_BYTES):
            image.draft(None, (1, 1))
            image.load()
    return hashlib.sha256(content).digest()


def _opaque(image: Image.Image, white: int) -> Image.Image:
    if image.mode[0] in "IF":  # Wider than a byte, which `convert` would clip.
        values = np.asarray(image)
        is_bytes = image.mode == "I" and white == FULL_WHITE and values.max() < 256
        white = 1 if image.mode == "F" else 255 if is_bytes else white
        # The training images may have left their sensor's two highest bits unused.
        if values.min() < 0 or values.max() > (1 if white == 1 else min(4 * white + 3, FULL_WHITE)):
            raise ValueError(f"its values are not from 0 to {white}; save it with 8 or 16 bits")
        return Image.fromarray(np.round(values.clip(0, white) * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


@contextmanager
def _opened(path: Path, place: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except (
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        RuntimeError,
        Image.DecompressionBombError,
    ) as error:
        problem = f"{path} is not a readable image ({error})."
        raise InputError(f"{place}: {problem}" if place else problem) from error
