"""The time from typing a command to its result: with an empty cache, and then with a filled one."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from pll_jax._base.errors import InputError

COMMANDS = {
    "demo": ["experiments.causalpll", "--dataset=digits", "--tau=4"],
    "main": ["experiments.causalpll", "--dataset=fashion_mnist", "--tau=16"],
    "fit": ["pll_jax.cli", "fit"],
}

_ROWS = 5000


def time_command(
    name: str, checkouts: dict[str, Path], rounds: int, data_dir: Path
) -> dict[str, dict[str, Any]]:
    """The checkouts take turns. Each start trains anew, with another seed or another table.

    Every start of ``main`` is a first one, so that it trains the reference network too.
    """
    firsts = rounds if name == "main" else 1
    runs: dict[str, list[dict[str, Any]]] = {side: [] for side in checkouts}
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(rounds if name == "main" else 1 + rounds):
            for side, checkout in checkouts.items():
                cache = Path(folder, f"{side}-{seed % firsts}")
                runs[side].append(_start(name, checkout, cache, seed, data_dir))
    return {side: _combined(runs[side], firsts) for side in runs}


def _combined(runs: list[dict[str, Any]], firsts: int) -> dict[str, Any]:
    seconds = [run["start_seconds"] for run in runs]
    result = {"round_seconds": seconds, "first_seconds": statistics.median(seconds[:firsts])}
    if later := seconds[firsts:]:
        result["second_seconds"] = statistics.median(later)
    if "test_accuracy" in runs[0]:
        result["test_accuracy"] = statistics.mean(run["test_accuracy"] for run in runs)
    return result


def _start(name: str, checkout: Path, folder: Path, seed: int, data_dir: Path) -> dict[str, Any]:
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
    run(*COMMANDS[name], *files, f"--seed={seed}", f"--output_dir=run-{seed}")
    seconds = {"start_seconds": time.perf_counter() - started}
    return json.loads(Path(folder, f"run-{seed}", "metrics.json").read_text()) | seconds
