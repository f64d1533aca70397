"""The time from typing a command to its result: with an empty cache, and then with a filled one."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pll_jax._base.errors import InputError

COMMANDS = {
    "demo": ["experiments.causalpll", "--dataset=digits", "--tau=4"],
    "main": ["experiments.causalpll", "--dataset=fashion_mnist", "--tau=16"],
    "fit": ["pll_jax.cli", "fit"],
}

_ROWS = 5000


def time_command(
    name: str, checkouts: dict[str, Path], rounds: int, data_dir: Path
) -> dict[str, dict[str, float]]:
    """The checkouts take turns. Each start trains anew, and each of ``fit`` gets another table.

    ``main`` takes minutes, so it has only the first start, which trains the reference network too.
    """
    seconds: dict[str, list[float]] = {side: [] for side in checkouts}
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(1 if name == "main" else 1 + rounds):
            for side, checkout in checkouts.items():
                seconds[side].append(
                    _time_start(name, checkout, Path(folder, side), seed, data_dir)
                )
        for side, (first, *later) in seconds.items():
            metrics = json.loads(Path(folder, side, "run-0", "metrics.json").read_text())
            results[side] = {"first_seconds": first}
            results[side] |= {"second_seconds": statistics.median(later)} if later else {}
            results[side] |= {key: metrics[key] for key in metrics.keys() & {"test_accuracy"}}
    return results


def _time_start(name: str, checkout: Path, folder: Path, seed: int, data_dir: Path) -> float:
    def run(module: str, *arguments: str) -> None:
        variables = os.environ | {"PLL_JAX_CACHE": str(folder), "PYTHONPATH": str(checkout)}
        variables["PLL_JAX_DATA"] = str(data_dir)
        command = [sys.executable, "-m", module, *arguments]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        if done.returncode:
            raise InputError(done.stderr.strip().splitlines()[-1])

    folder.mkdir(exist_ok=True)
    files = [f"{seed}.csv"] * (name == "fit")
    if files:
        run("pll_jax.cli", "sample", *files, f"--rows={_ROWS}", f"--seed={seed}")
    started = time.perf_counter()
    run(*COMMANDS[name], *files, f"--output_dir=run-{seed}")
    return time.perf_counter() - started
