"""Times the reading of a large CSV file, in turn with pandas.

python -m benchmarks.reading
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.processes import fresh_process, peak_bytes
from pll_jax.reading.files import read_file
from pll_jax.reading.layout import Layout

_NUMBERS, _ROUNDS = 30, 3


def write_table(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, _NUMBERS)).round(5)).add_prefix("x")
    table["candidates"] = rng.choice(["cat", "dog", "cat|fox", "dog|fox"], rows)
    table.to_csv(path, index_label="id")


def read(path: Path, side: str) -> tuple[float, int]:
    started = time.perf_counter()
    if side == "pandas":
        pd.read_csv(path)
    else:
        read_file(path, Layout())
    return time.perf_counter() - started, peak_bytes()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rows in (20_000, 200_000):
            write_table(path := Path(folder, "table.csv"), rows)
            runs: dict[str, list[tuple[float, int]]] = {"pll-jax": [], "pandas": []}
            for side in list(runs) * _ROUNDS:
                with fresh_process() as process:
                    runs[side].append(process.submit(read, path, side).result())
            for side, figures in runs.items():
                seconds, peak = map(statistics.median, zip(*figures, strict=True))
                print(
                    f"{rows:>7,} rows, {side:<8}{seconds:5.2f} s, {peak / 1e6:4.0f} MB at the peak"
                )


if __name__ == "__main__":
    main()
