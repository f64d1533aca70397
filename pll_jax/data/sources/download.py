"""Checked downloads."""

import logging
import os
from pathlib import Path

from pll_jax._base.errors import InputError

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
    import pooch

    _log.info("Downloading %s", url)
    pooch.get_logger().setLevel(logging.WARNING)
    fetch = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
    try:
        return Path(pooch.retrieve(url, sha256, path.name, path.parent, downloader=fetch))
    except (OSError, ValueError) as error:
        cause = "what came has the wrong checksum" if "SHA256" in str(error) else error
        raise InputError(
            f"{path.name} of {dataset} is missing, and downloading {url} failed: {cause}. Check "
            f"the network, or put the file in {path.parent}, or give a writable folder as data_dir."
        ) from error
