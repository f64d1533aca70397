"""The IDX format of the MNIST family, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from pll_jax._base.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"
UINT8_MAGIC = b"\x00\x00\x08"
_CURE = "Delete it and fetch it again."


def read_idx(path: Path, *, ndim: int) -> np.ndarray:
    """Reads a uint8 array of `ndim` axes. Compression is detected from the content."""
    content = path.read_bytes()
    try:
        # Some browsers unzip a download and keep its name, and some zip it once more.
        for _ in range(2):
            if content.startswith(GZIP_MAGIC):
                content = gzip.decompress(content)
    except EOFError as error:
        raise InputError(f"{path} is cut off, as by an interrupted download. {_CURE}") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged: {error}. {_CURE}") from error

    magic, header_size = UINT8_MAGIC + bytes([ndim]), 4 + 4 * ndim
    if not magic.startswith(content[:4]):
        kind = "labels" if ndim == 1 else "images"
        raise InputError(f"{path} is not an IDX file of {kind}. {_CURE}")
    if len(content) < header_size:
        raise InputError(f"{path} is cut off: it has only {len(content)} bytes. {_CURE}")
    shape = struct.unpack(f">{ndim}I", content[4:header_size])
    found, expected = len(content) - header_size, math.prod(shape)
    if 0 in shape:
        raise InputError(f"{path} is empty. {_CURE}")
    if found != expected:
        problem = "is cut off" if found < expected else "is damaged"
        raise InputError(
            f"{path} {problem}: it has {found} bytes of data where its header announces "
            f"{expected}. {_CURE}"
        )
    return np.frombuffer(content, np.uint8, offset=header_size).reshape(shape)
