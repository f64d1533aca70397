"""How time and memory grow when Fashion-MNIST, repeated, streams from disk. For Linux.

python -m benchmarks.scale --copies=10
"""

import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from absl import flags

import pll_jax
from benchmarks.processes import fresh_process, status_bytes
from benchmarks.workloads import WORKLOADS, data
from pll_jax.cli import command

FLAGS = flags.FLAGS

_ROUNDS = 3


def write_copies(folder: Path, dataset: pll_jax.Dataset, copies: int) -> None:
    """As float32, so that a copy in memory would stand out: 3,136 bytes a row."""
    shape = (copies, *dataset.features.shape)
    flat = (copies * len(dataset), *shape[2:])
    features = np.lib.format.open_memmap(folder / "features.npy", "w+", np.float32, flat)
    features.reshape(shape)[:] = dataset.features / np.float32(255)
    features.flush()
    np.save(folder / "candidates.npy", np.tile(np.asarray(dataset.candidates), (copies, 1)))


def measure(folder: Path) -> tuple[float, int]:
    """The seconds of a fit of one epoch, and the peak of memory other than mapped files."""
    peaks, done, workload = [0], threading.Event(), WORKLOADS["proden"]

    def watch() -> None:
        while not done.wait(0.02):
            peaks.append(status_bytes("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    dataset, started = pll_jax.load_dataset(folder), time.perf_counter()
    pll_jax.fit(
        dataset, workload.method, settings=workload.settings | {"epochs": 1}, progress=False
    )
    done.set()
    return time.perf_counter() - started, max(peaks)


def main() -> None:
    dataset, results = data(images=True, data_dir=FLAGS.data_dir), []
    for copies in (1, FLAGS.copies):
        with tempfile.TemporaryDirectory() as folder, fresh_process() as process:
            write_copies(Path(folder), dataset, copies)
            times, peaks = zip(*process.map(measure, [Path(folder)] * (1 + _ROUNDS)), strict=True)
        rows, seconds, peak = copies * len(dataset), float(np.median(times[1:])), max(peaks)
        results.append((rows, seconds, peak))
        print(f"{rows:>11,} rows{seconds:8.2f} s an epoch{peak / 1e6:7.0f} MB", flush=True)
    small, large = np.array(results)
    rows, _, growth = large - small
    print(
        f"{large[1] / small[1]:.1f} times as long, and {growth / rows:.0f} bytes for each new row"
    )


if __name__ == "__main__":
    flags.DEFINE_integer("copies", 10, "How many times the large set repeats it.", lower_bound=2)
    flags.DEFINE_string("data_dir", None, "The folder with the data's files, or one above it.")
    command.run(main)
