"""Peak memory and time of one fold on synthetic data of Yahoo! News's shape. For Linux and macOS.

python -m benchmarks.memory --methods=sure,paloc
"""

import time

import numpy as np
from absl import flags

import pll_jax
from benchmarks.processes import fresh_process, peak_bytes
from pll_jax.cli import command
from pll_jax.methods.registry import method_names

ROWS, FEATURES, CLASSES, MEAN_CANDIDATES = 22_991, 163, 219, 1.91


def synthetic_news() -> pll_jax.Dataset:
    """Gaussian classes whose sizes fall with their rank, as those of names in the news do."""
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, CLASSES + 1)
    labels = rng.choice(CLASSES, ROWS, p=shares / shares.sum())
    features = 0.4 * rng.normal(size=(CLASSES, FEATURES))[labels] + rng.normal(
        size=(ROWS, FEATURES)
    )
    q = (MEAN_CANDIDATES - 1) / (CLASSES - 1)
    mask = pll_jax.data.uniform_candidates(labels, CLASSES, q=q)
    return pll_jax.Dataset(features, mask, labels=labels)


def measure(method: str) -> str:
    dataset, is_test = synthetic_news(), np.arange(ROWS) % 10 == 0
    training, test, started = dataset.take(~is_test), dataset.take(is_test), time.monotonic()
    predictions = pll_jax.fit(training, method, progress=False).predict(test.features)
    seconds, accuracy = time.monotonic() - started, np.mean(predictions == test.labels)
    return f"{method:<12}{peak_bytes() / 1e9:5.1f} GB{seconds:6.0f} s{accuracy:8.1%} accuracy"


def main() -> None:
    for method in flags.FLAGS.methods:
        with fresh_process() as process:
            print(process.submit(measure, method).result(), flush=True)


if __name__ == "__main__":
    for_tables = [name for name in method_names() if name not in ("patch_kernel", "tandem")]
    flags.DEFINE_list("methods", for_tables, "The methods to measure.")
    command.run(main)
