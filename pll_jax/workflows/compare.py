"""Several methods on one task, with the same candidate sets and the same folds."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from pll_jax._base.errors import require_choice
from pll_jax._base.files import PathLike
from pll_jax.data.dataset import Dataset, candidates_of
from pll_jax.fitting.folds import count_units
from pll_jax.fitting.options import Options
from pll_jax.fitting.search import DEFAULT_CRITERION
from pll_jax.labels.label_noise import Noise
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.report import formats
from pll_jax.report.comparison import comparison_metrics, comparison_table, write_comparison
from pll_jax.studies import planning
from pll_jax.studies.cells import Cell
from pll_jax.training.config import Grid
from pll_jax.workflows.experiment import TASK, run_cells, write_summary
from pll_jax.workflows.file_data import FileData


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` returns. It prints as a table.

    Attributes:
        metrics: All figures. Each method's are under ``["methods"][NAME]``.
    """

    metrics: dict[str, Any]

    def __repr__(self) -> str:
        return formats.to_text(comparison_table(self.metrics))

    def to_markdown(self) -> str:
        return formats.to_markdown(comparison_table(self.metrics))

    def to_latex(self, *, caption: str | None = None, label: str | None = None) -> str:
        """A ``table`` environment. It needs the booktabs and graphicx packages."""
        return formats.to_latex(comparison_table(self.metrics), caption=caption, label=label)


def compare(
    dataset: Dataset,
    methods: Sequence[MethodLike],
    *,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    grids: Mapping[str, Grid] | None = None,
    criterion: str = DEFAULT_CRITERION,
    budgets: Mapping[str, int | None] | None = None,
    trials: int | None = None,
    search_folds: int | None = None,
    noise: Noise | None = None,
    folds: int | None = None,
    seeds: Sequence[int] = (0,),
    output_dir: PathLike | None = None,
    devices: int | None = None,
    progress: bool = True,
) -> Comparison:
    """Evaluates methods on the same splits, and tests each against each other one.

    A method that fails has an ``error`` in place of its scores, its traceback is logged, and the
    others go on. The arguments that are not listed here are as in `cross_validate`.

    Args:
        dataset: The rows, with their candidate sets.
        methods: Registered names, or objects of `MethodDefinition`.
        settings: By method's name, changes to its defaults.
        grids: By method's name, the settings to choose among, as in `cross_validate`.
        budgets: By method's name, as in `cross_validate`.
        trials: Gives every method this many settings to choose among. 1 means no search.
        folds: How many folds. By default, the data's test split if it has a labelled one, else 10.
        seeds: Each draws the folds and the weights of one repetition.
        output_dir: A folder for the tables and for each method's run. The same call again resumes.
    """
    candidates_of(dataset)
    named = planning.by_name(methods)
    settings, grids, budgets = settings or {}, grids or {}, budgets or {}
    for name in (*settings, *grids, *budgets):
        require_choice("method of this comparison", name, named)
    options = {
        name: Options(
            method=method,
            settings=settings.get(name),
            grid=grids.get(name),
            criterion=criterion,
            budget=budgets.get(name),
            folds=search_folds,
            noise=noise,
            devices=devices,
            progress=progress,
        )
        for name, method in named.items()
    }
    folds = planning.usual_folds(dataset, folds)
    cells = planning.cells_for(copy.copy(dataset), options, seeds, trials=trials, folds=folds)
    return _compare(cells, output_dir)


def evaluate(
    data: FileData, options: Mapping[str, Options], folds: int | None, output_dir: PathLike | None
) -> Comparison:
    """Cross-validates what `fit_data` does with each of the `options`, on all of a file's rows."""
    # An encoder learns nothing from these rows, so the folds can share its features.
    numbers = data.inputs.apply(data.examples.features, progress=True)
    examples = dataclasses.replace(data.examples, features=numbers, raw_columns={}, test=None)
    dataset, (seed,) = examples.dataset(), {own.seed for own in options.values()}
    if folds is None:
        folds = max(min(10, count_units(len(dataset), dataset.groups)), 2)
    options = {name: data.options(own) for name, own in options.items()}
    return _compare(planning.cells_for(dataset, options, [seed], folds=folds), output_dir)


def _compare(cells: Sequence[Cell], output_dir: PathLike | None) -> Comparison:
    with run_cells(cells, output_dir, fixed=TASK) as (results, folder):
        if output_dir:
            write_summary(results, folder, write_comparison(results, folder)[0])
    return Comparison(comparison_metrics(results))
