"""Times this library and a PyTorch baseline in turn, on the CPU. For Linux and macOS.

python -m benchmarks.speed --data_dir=FOLDER    # where lost.mat is

It needs PyTorch: pip install ".[benchmark]". docs/speed.md says what is timed.
"""

import contextlib
import dataclasses
import functools
import importlib.util
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from absl import flags

from benchmarks import contestants, encoding, starts
from benchmarks.contestants import Trial, run_ours, run_pytorch, run_pytorch_folds
from benchmarks.processes import fresh_process
from benchmarks.workloads import WORKLOADS
from pll_jax._base.errors import InputError, require_choice
from pll_jax._base.files import write_json
from pll_jax.cli import command
from pll_jax.data.sources.locations import data_root
from pll_jax.fitting.folders import claim, environment

FLAGS = flags.FLAGS
Metrics = dict[str, Any]
Side = Callable[[Any], Metrics]

_NAMES = [*WORKLOADS, *encoding.KINDS, *starts.COMMANDS]
_TITLES = {
    "pll_jax": "pll-jax",
    "pytorch": "PyTorch",
    "torch_compile": "torch.compile",
    "mixed_precision": "pll-jax, mixed",
    "release": "the release",
}
_FIGURES = {
    "error": "{}",
    "seconds": "{:7.2f} s",
    "items_per_second": "{:.1f} a second",
    "compile_seconds": "compile {:5.1f} s",
    "peak_bytes": "{:13,} bytes",
    "test_accuracy": "accuracy {:.1%}",
    "first_seconds": "first start {:5.1f} s",
    "second_seconds": "second start {:5.1f} s",
}
_HEADLINES = {
    "error": "not run. {}",
    "speedup": "{:.2f}x",
    "matmul_share": "{:.0%} of the matmul rate",
}


def define_flags() -> None:
    flags.DEFINE_list("workloads", _NAMES, "What to time.")
    flags.DEFINE_string("release", None, "An earlier checkout, whose commands are timed too.")
    flags.DEFINE_string("data_dir", None, "The folder with the data's files, or one above it.")
    flags.DEFINE_string("output_dir", None, "A new folder; by default, one under runs/.")
    flags.DEFINE_integer("epochs", 1, "Epochs in each timed fit on images.", lower_bound=1)
    flags.DEFINE_integer("rounds", 5, "Timed runs, whose median counts.", lower_bound=1)
    flags.DEFINE_boolean("torch_compile", True, "Also times torch.compile, which needs C++ tools.")
    flags.DEFINE_boolean("mixed_precision", True, "Also times this library in mixed precision.")


def main() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise InputError('This benchmark needs PyTorch and more: pip install ".[benchmark]".')
    for name in FLAGS.workloads:
        require_choice("workload", name, _NAMES)
    os.environ["JAX_PLATFORMS"] = "cpu"  # The baseline runs there.
    started = time.strftime("%Y%m%d-%H%M%S")
    with claim(
        FLAGS.output_dir or Path("runs", f"speed-{started}"), {"started": started}
    ) as folder:
        rates = {name: _alone(contestants.matmul_rate, name) for name in ("jax.numpy", "torch")}
        print(f"Matmul rate: {max(rates.values()) / 1e9:.0f} GFLOP/s", flush=True)
        metrics = {"workloads": {}, "matmul_flops_per_second": rates} | environment(None)
        metrics["versions"]["torch"] = metadata.version("torch")
        for name in FLAGS.workloads:
            try:
                result = _measure(name, max(rates.values()))
            except InputError as error:  # Its data or its weights are absent.
                result = {"error": str(error)}
            metrics["workloads"][name] = result
            print(_summary(name, result), flush=True)
            write_json(folder / "metrics.json", metrics)
    print(f"Files: {folder}")


def _measure(name: str, matmul_rate: float) -> Metrics:
    if name in starts.COMMANDS:
        checkouts = {"pll_jax": Path(__file__).parents[1], "release": FLAGS.release}
        given = {side: Path(folder).resolve() for side, folder in checkouts.items() if folder}
        return starts.time_command(name, given, FLAGS.rounds, data_root(FLAGS.data_dir).resolve())
    return _time_encoding(name) if name in encoding.KINDS else _time_training(name, matmul_rate)


def _time_encoding(name: str) -> Metrics:
    kind, result = encoding.KINDS[name], dict[str, Any]()
    sides: dict[str, Side] = {
        "pll_jax": functools.partial(encoding.run_ours, kind),
        "pytorch": functools.partial(encoding.run_transformers, kind),
    }
    for side, runs in _in_turn(sides, range(1 + FLAGS.rounds)).items():
        seconds = statistics.median(run["seconds"] for run in runs[1:])
        result[side] = {"seconds": seconds, "items_per_second": encoding.COUNTS[kind] / seconds}
    return result | {"speedup": result["pytorch"]["seconds"] / result["pll_jax"]["seconds"]}


def _time_training(name: str, matmul_rate: float) -> Metrics:
    workload = WORKLOADS[name]
    epochs = None if workload.folds else FLAGS.epochs
    trial = Trial(workload=workload, data_dir=FLAGS.data_dir, epochs=epochs)
    schedule, threads = (
        contestants.schedule_of(trial),
        1 if workload.folds else _best_threads(trial),
    )
    rival = run_pytorch_folds if workload.folds else functools.partial(run_pytorch, threads=threads)
    sides: dict[str, Side] = {
        "pll_jax": run_ours,
        "pytorch": rival,
        "torch_compile": functools.partial(rival, compiled=True),
        "mixed_precision": functools.partial(run_ours, precision="mixed"),
    }
    sides = {side: run for side, run in sides.items() if getattr(FLAGS, side, True)}
    trials = [dataclasses.replace(trial, seed=seed) for seed in range(1 + FLAGS.rounds)]
    # A cross-validation counts with its compilation, so each round has new processes.
    sittings = [[one] for one in trials[:-1]] if workload.folds else [trials]
    parts = [_in_turn(sides, sitting) for sitting in sittings]
    runs = {side: [run for part in parts for run in part[side]] for side in sides}
    result: Metrics = {side: _combined(runs[side], epochs) for side in runs}
    ours = result["pll_jax"]
    speedups = {
        f"speedup_over_{side}": result[side]["seconds"] / ours["seconds"]
        for side in ("pytorch", "torch_compile")
        if "seconds" in result.get(side, {})
    }
    steps = workload.folds * schedule.total_steps if workload.folds else schedule.steps_per_epoch
    flops = steps * _alone(contestants.flops_of_a_step, trial)
    return result | {
        "speedup": min(speedups.values()),
        **speedups,
        "compile_seconds": ours["compile_seconds"],
        "peak_bytes": ours["peak_bytes"],
        "pytorch_threads": threads,
        "matmul_share": flops / ours["seconds"] / matmul_rate,
    }


def _in_turn(sides: dict[str, Side], rounds: Iterable[Any]) -> dict[str, list[Metrics]]:
    """Round by round, so that a change in the machine's load meets every side alike."""
    runs: dict[str, list[Metrics]] = {side: [] for side in sides}
    with contextlib.ExitStack() as stack:
        # Neither library may find compiled code from an earlier run.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        processes = {side: stack.enter_context(fresh_process()) for side in sides}
        for argument in rounds:
            for side in list(processes):
                run = processes[side].submit(sides[side], argument)
                if side == "torch_compile" and run.exception():
                    runs[side] = [{"error": str(run.exception()).strip().splitlines()[0]}]
                    del processes[side]
                else:
                    runs[side].append(run.result())
    return runs


def _combined(runs: list[Metrics], epochs: int | None) -> Metrics:
    """The median of whole cross-validations, or of the epochs in the fits after the first."""
    if failed := [run for run in runs if "error" in run]:
        return failed[0]
    times = [run["seconds"] / (epochs or 1) for run in (runs[1:] if epochs else runs)]
    return {
        "seconds": statistics.median(times),
        "round_seconds": times,
        "compile_seconds": statistics.median(
            run["compile_seconds"] for run in (runs[:1] if epochs else runs)
        ),
        "peak_bytes": runs[-1]["peak_bytes"],
        "test_accuracy": statistics.mean(run["test_accuracy"] for run in runs),
    }


def _best_threads(trial: Trial) -> int:
    short, cores = dataclasses.replace(trial, epochs=1, rows=4096), os.cpu_count() or 1
    counts = sorted({cores, *(2**power for power in range(cores.bit_length()))})
    with fresh_process() as process:
        times = [
            (process.submit(run_pytorch, short, threads).result()["seconds"], threads)
            for threads in counts * 2
        ]
    return min(times)[1]


def _alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with fresh_process() as process:
        return process.submit(function, *arguments).result()


def _summary(name: str, result: Metrics) -> str:
    def listed(forms: dict[str, str], figures: Metrics) -> str:
        return "  ".join(form.format(figures[key]) for key, form in forms.items() if key in figures)

    sides = [f"  {_TITLES[s]:<15}{listed(_FIGURES, result[s])}" for s in _TITLES if s in result]
    return "\n".join([f"\n{name}: {listed(_HEADLINES, result)}", *sides])


if __name__ == "__main__":
    define_flags()
    command.run(main)
