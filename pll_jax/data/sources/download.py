"""Checked downloads."""

import hashlib
import http.client
import logging
import os
import urllib.request
from pathlib import Path

from pll_jax._base.errors import InputError
from pll_jax._base.files import atomic_write

TIMEOUT_SECONDS = 30.0

_log = logging.getLogger(__name__)


def download(url: str, path: Path, *, dataset: str, sha256: str) -> Path:
    """Fetches `url` if `path` is absent. It appears only if the whole file has this checksum.

    With ``PLL_JAX_MIRROR`` set, the address is ``$PLL_JAX_MIRROR/DATASET/FILE`` instead.
    """
    if path.exists():
        return path
    if mirror := os.environ.get("PLL_JAX_MIRROR"):
        url = f"{mirror.rstrip('/')}/{dataset}/{path.name}"
    _log.info("Downloading %s", url)
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            content = response.read()
        if hashlib.sha256(content).hexdigest() != sha256:
            raise ValueError("what came has the wrong SHA-256 checksum")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(
            f"{path.name} of {dataset} is missing, and downloading {url} failed: {error}. "
            f"Check the network, or put the file in {path.parent}, or give the folder that "
            "holds it as data_dir."
        ) from error
    try:
        with atomic_write(path) as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error}. Give a writable data_dir.") from error
    return path
