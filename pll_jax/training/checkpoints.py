"""Orbax checkpoints of training in progress, as flat tables of named arrays."""

import contextlib
import dataclasses
import functools
import glob
import io
import logging
import os
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from pll_jax._base.errors import InputError
from pll_jax._base.files import FORMAT_VERSION, atomic_write, require_format
from pll_jax.training import hosts
from pll_jax.training.protocol import Carry

_FILE = "arrays.npz"

# Takes a checkpoint's folder and the carry that is wanted of it. Returns its nested arrays as this
# format has them, or None if it is of no earlier format or is damaged.
Migration = Callable[[Path, Carry], dict[str, Any] | None]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Snapshot:
    """All that training needs to go on. Randomness follows from the seed and the epoch."""

    epoch: int
    carry: Carry
    history: dict[str, np.ndarray]
    seconds: float


class Checkpoints:
    """Keeps the latest snapshot in a folder. Without a folder, it keeps nothing."""

    def __init__(self, folder: Path | None, migrate: Migration | None = None) -> None:
        self._folder, self._migrate = folder, migrate
        self._manager: Any = None
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if self._folder is not None:
            import orbax.checkpoint as ocp

            # The arrays are whole on every host, so Orbax need not wait for the others.
            host = jax.process_index()
            alone = ocp.options.MultiprocessingOptions(
                primary_host=host, active_processes={host}, barrier_sync_key_prefix=str(host)
            )
            self._folder.mkdir(parents=True, exist_ok=True)
            options = ocp.CheckpointManagerOptions(
                max_to_keep=1,
                create=False,
                enable_async_checkpointing=False,
                cleanup_tmp_directories=True,
                multiprocessing_options=alone,
            )
            manager = ocp.CheckpointManager(self._plain_path(self._folder), options=options)
            self._manager = self._cleanup.enter_context(manager)
            logging.getLogger("absl").addFilter(_is_no_failed_write)
            self._cleanup.callback(logging.getLogger("absl").removeFilter, _is_no_failed_write)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def save(self, snapshot: Snapshot) -> None:
        if self._folder is None or not hosts.is_leader():
            return
        arrays = {**snapshot.carry, "history": snapshot.history, "seconds": snapshot.seconds}
        earlier = self.describe_latest()
        try:
            self._manager.save(snapshot.epoch, args=_npz_item()(arrays))
        except OSError as error:
            path = self._folder / str(snapshot.epoch)
            cause = os.strerror(error.errno) if error.errno else error
            raise OSError(f"Cannot write the checkpoint {path}: {cause}. {earlier}") from error

    def restore(self, template: Carry) -> Snapshot | None:
        """The latest snapshot, if there is one. Its carry must be shaped like `template`."""
        if self._folder is None or (epoch := self._manager.latest_step()) is None:
            return None
        path = self._folder / str(epoch)
        advice = f"Delete {self._folder} to train from the start, or choose another output folder."
        migrated = self._migrate and self._migrate(path, template)
        if (stored := migrated or read_if_whole(path / "default" / _FILE)) is None:
            raise InputError(f"The checkpoint {path} is damaged. {advice}")
        found = flatten_dict({name: stored.get(name, {}) for name in template})
        if jax.tree.map(np.shape, found) != jax.tree.map(np.shape, flatten_dict(template)):
            raise InputError(f"The checkpoint {path} holds other arrays than this model. {advice}")
        carry = unflatten_dict(flatten_dict(template, keep_empty_nodes=True) | found)
        return Snapshot(
            epoch=epoch,
            carry=jax.tree.map(_typed_like, carry, template),
            history=stored.get("history", {}),
            seconds=float(stored["seconds"]),
        )

    def describe_latest(self) -> str:
        if self._folder is None:
            return ""
        if (epoch := self._manager.latest_step()) is None:
            return "There is no checkpoint yet."
        return f"The last good checkpoint, of epoch {epoch}, is kept in {self._folder}."

    def _plain_path(self, folder: Path) -> Path:
        """Orbax reads its path as a pattern, so it gets a link to a folder such as ``run[1]``."""
        if glob.escape(str(folder := folder.resolve())) == str(folder):
            return folder
        link = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()), "checkpoint")
        link.symlink_to(folder, target_is_directory=True)
        return link


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    packed = io.BytesIO()  # After a failed write, NumPy 2.0 would fail again in its clean-up.
    np.savez(packed, format_version=FORMAT_VERSION, **flatten_dict(arrays, sep=":"))
    with atomic_write(path) as file:
        file.write(packed.getbuffer())


def read_if_whole(path: Path) -> dict[str, Any] | None:
    """What `write_arrays` wrote, or None if the file is absent or damaged."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None
    require_format(path, np.asarray(arrays.pop("format_version", None)).item(), FORMAT_VERSION)
    return unflatten_dict(arrays, sep=":")


@functools.cache
def _npz_item() -> Any:
    """Orbax's own handler writes from many threads, each of which prints its own failure."""
    import orbax.checkpoint as ocp

    class NpzHandler(ocp.CheckpointHandler):
        def save(self, directory: Any, args: Any) -> None:
            write_arrays(Path(directory, _FILE), args.arrays)

        def restore(self, directory: Any, args: Any) -> Any:
            return read_if_whole(Path(directory, _FILE))

    item = dataclasses.make_dataclass("Npz", [("arrays", Any)], bases=(ocp.args.CheckpointArgs,))
    return ocp.args.register_with_handler(NpzHandler, for_save=True, for_restore=True)(item)


def _is_no_failed_write(record: logging.LogRecord) -> bool:
    """Orbax logs the traceback of a failed write before it raises the error."""
    return not (record.exc_info and isinstance(record.exc_info[1], OSError))


def _typed_like(stored: np.ndarray, template: np.ndarray) -> np.ndarray:
    """NumPy stores types that it does not know, such as bfloat16, as plain bytes."""
    return stored.view(template.dtype) if stored.dtype.kind == "V" else stored
