"""Runs the cells that a script lists, once for each point of ``--sweep``, and prints the result."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from absl import flags

from pll_jax._base.errors import InputError
from pll_jax._base.files import PathLike, write_json
from pll_jax._base.identity import default_folder, plain_name
from pll_jax.cli import script_flags
from pll_jax.cli.flags import parse_value
from pll_jax.fitting.folders import METRICS_FILE, as_begun
from pll_jax.studies import planning
from pll_jax.studies.cells import Cell, Result
from pll_jax.studies.scores import Metrics, over_seeds
from pll_jax.studies.store import finished_cells
from pll_jax.training import hosts
from pll_jax.workflows import experiment

FLAGS = flags.FLAGS

Summary = Callable[[Sequence[Result], Path], tuple[Metrics, str]]

# They may change while a sweep stays in its default folder.
_FREE = {
    "sweep",
    "seed",
    "seeds",
    "methods",
    "module",
    "curves",
    "devices",
    "data_dir",
    "process_id",
}
_FIGURES = {
    "test_accuracy": ("Test accuracy", "{:.2%}"),
    "mae3": ("MAE3", "{:.2%}"),
    "mae5": ("MAE5", "{:.2%}"),
    "within3": ("Within 3", "{:.2%}"),
    "within5": ("Within 5", "{:.2%}"),
    "covering_rate": ("Covering rate", "{:.2%}"),
    "mean_candidates": ("Mean candidates", "{:.2f}"),
    "train_labels_recovered": ("Training labels recovered", "{:.2%}"),
    "train_seconds": ("Training time", "{:.0f} s"),
}
_LATENTS = {
    "Active units of z1": "{z1_active_units:.3g}",
    "Class read from z1, z2": "{z1_class_accuracy:.2%}, {z2_class_accuracy:.2%}",
    "Decoded as the set class": "{decoded_class_accuracy:.2%}",
}


def run_experiment(
    list_cells: Callable[[], Sequence[Cell]],
    summary: Summary | None = None,
    *,
    summarises_points: bool = False,
) -> None:
    """Trains the cells that are not yet stored, and reports on all.

    Args:
        list_cells: Gives the cells that the flags ask for. With ``--sweep`` it is called at each
            point, with the flags set to its values, and the whole is reported as a study.
        summary: Gets the results and their folder, in which it may write. It returns the content
            of ``metrics.json`` and a text to print. By default the cells are the seeds of one run.
        summarises_points: Whether each point of a sweep gets its `summary` too, in its own folder.
    """
    points, cells = planning.points_of(script_flags.sweep(str), script_flags.settings()), []
    values = [{n: t if n == "dataset" else parse_value(t) for n, t in p.items()} for p in points]
    for point, parsed in zip(points, values, strict=True):
        with _flags_at(point):
            cells += [dataclasses.replace(cell, point=parsed) for cell in list_cells()]
    first = cells[0]
    title = Path(sys.argv[0]).stem if summary else first.plan.name
    # Unless the user chose a folder, the cells in this script's other ones count too.
    is_free = not (FLAGS.output_dir or hosts.are_several())
    twins = finished_cells(Path("runs").glob(f"{plain_name(title)}-*") if is_free else ())
    folder = Path(FLAGS.output_dir or _default_folder(title, cells)).expanduser()
    if len(cells) == 1 and not (summary or FLAGS.sweep):
        first = dataclasses.replace(first, options=as_begun(first.options, folder))
        print(_described(experiment.run_alone(first, folder, twins)))
        print(f"Files: {folder}")
        return
    fixed = () if FLAGS.sweep else experiment.TASK if summary else first.identity.keys() - {"seed"}
    ordered = planning.seed_by_seed(cells)
    with experiment.run_cells(ordered, folder, fixed=fixed, twins=twins) as (results, held):
        if FLAGS.sweep:
            for point in values if summary and summarises_points else ():
                own = [result for result in results if result.cell.point is point]
                if summary and all(result.is_finished for result in own):
                    home = experiment.folder_of_point(held, point)
                    write_json(home / METRICS_FILE, summary(own, home)[0])
            text = _report_study(results, held)
        else:
            metrics, text = (summary or _mean_of_seeds)(results, held)
            experiment.write_summary(results, held, metrics)
    print(f"{text}\nFiles: {folder}")
    if not any(result.is_finished for result in results):
        raise InputError("Every cell failed.")


def selected_by(cell: Cell, folder: PathLike) -> Cell:
    """The cell, with the settings that the same search selected in a finished run."""
    full = cell.with_options(final_settings=None)
    return dataclasses.replace(cell, selected=experiment.stored_metrics(full, folder)["selected"])


@contextlib.contextmanager
def _flags_at(point: Mapping[str, str]) -> Iterator[None]:
    """Sets the flags as if the user had typed the point's values."""
    before = {n: (FLAGS[n].value, FLAGS[n].present) for n in (*point, "set") if n in FLAGS}
    try:
        for name, text in point.items():
            if name in FLAGS:
                FLAGS[name].parse(text)
            else:
                FLAGS["set"].value = [*FLAGS.set, f"{name}={text}"]
        yield
    except flags.Error as error:
        raise InputError(f"In --sweep: {error}") from error
    finally:
        for name, (value, present) in before.items():
            FLAGS[name].value, FLAGS[name].present = value, present


def _default_folder(title: str, cells: Sequence[Cell]) -> Path:
    first = cells[0]
    if not FLAGS.sweep:
        identity = [cell.name for cell in cells] if cells[1:] else first.identity
        return default_folder(title, first.dataset.name, identity)
    own = [flag for flag in FLAGS.get_flags_for_module(sys.argv[0]) if flag.name not in _FREE]
    given = {flag.name: flag.value for flag in own if flag.value != flag.default}
    name = "sweep" if "dataset" in first.point else first.dataset.name
    return default_folder(title, name, {"swept": sorted(first.point), **given})


def _report_study(results: Sequence[Result], folder: Path) -> str:
    from pll_jax.workflows.study import write_study  # It brings in SciPy's tests.

    return str(write_study(results, folder))


def _mean_of_seeds(results: Sequence[Result], _: Path) -> tuple[Metrics, str]:
    for result in (result for result in results if not result.is_finished):
        raise InputError(f"Seed {result.seed} failed: {result.metrics['error']}")
    metrics = over_seeds([result.metrics for result in results])
    return metrics, _described(metrics)


def _described(metrics: Metrics) -> str:
    spreads = {"seed_accuracy_std": "seeds", "test_accuracy_std": "folds"}
    spread = [f"{metrics[key]:.2%} over {what}" for key, what in spreads.items() if key in metrics]
    lines = []
    for key, (title, form) in _FIGURES.items():
        if key in metrics:
            note = f" (deviation {', '.join(spread)})" if spread and key == "test_accuracy" else ""
            lines.append(f"{title + ':':<27}{form.format(metrics[key])}{note}")
    if latents := metrics.get("latents"):
        lines += [f"{title + ':':<27}{form.format(**latents)}" for title, form in _LATENTS.items()]
    return "\n".join(lines)
