"""How the commands set up JAX, before it first computes."""

import contextlib
import os
import signal
import warnings
from pathlib import Path
from typing import Any

import filelock
import jax

from pll_jax._base.errors import InputError
from pll_jax._base.files import cache_dir
from pll_jax.training import hosts
from pll_jax.training.parallel import split_cpu

_MOST_CACHE_BYTES = 10**9


def start() -> None:
    # By default each process takes most of a GPU's memory, so a second one would find none.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    keep_compiled_programs()
    if not jax.distributed.is_initialized():
        split_cpu()


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache, unless the user has a folder for it or none is writable."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = cache_dir() / "compiled"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        _remove_unfinished_entries(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _MOST_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        # On a full disk the run's own error says more, and the cache is only a speed-up.
        warnings.filterwarnings("ignore", "Error writing persistent compilation cache")


def _remove_unfinished_entries(folder: Path) -> None:
    """JAX writes an entry and then its ``-atime`` file. If it is stopped in between, the entry may
    be cut off, and every later write fails over the missing file."""
    with contextlib.suppress(OSError), filelock.FileLock(folder / ".lockfile", timeout=10):
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink()


def join_hosts(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Joins the other processes of a run, if there is a coordinator."""
    if coordinator is num_processes is process_id is None:
        return
    if coordinator == "auto":
        try:
            jax.distributed.initialize(None, num_processes, process_id)
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"JAX found no cluster: {error} Give --coordinator=HOST:PORT."
            ) from error
    else:
        _join_at(coordinator, num_processes, process_id)
    # JAX has taken SIGTERM for a service that we do not poll. The loop has its own way to end.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # CPU hosts connect at their first exchange and wait only 30 s for it, so it precedes the data.
    hosts.wait_for_all()


def _join_at(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    if coordinator is None or num_processes is None or process_id is None:
        raise InputError("--coordinator, --num_processes and --process_id go together.")
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator must be HOST:PORT or auto, not {coordinator!r}.")
    if not 0 <= process_id < num_processes:
        raise InputError(f"--process_id must be from 0 to {num_processes - 1}, not {process_id}.")
    # By default JAX would listen on every interface, even for a run on one machine.
    bind = coordinator if host in ("127.0.0.1", "localhost") else None
    # Under Slurm or OpenMPI, the detection would leave this process only one of its GPUs.
    options: Any = {"coordinator_bind_address": bind, "cluster_detection_method": "deactivate"}
    jax.distributed.initialize(coordinator, num_processes, process_id, **options)
