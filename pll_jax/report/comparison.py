"""A comparison of methods, with its tables."""

import contextlib
import copy
import dataclasses
import logging
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pll_jax._base.errors import InputError, require_choice
from pll_jax._base.files import PathLike, write_json
from pll_jax._base.validation import as_seed
from pll_jax.data.dataset import Dataset, candidates_of
from pll_jax.fitting.folders import METRICS_FILE
from pll_jax.fitting.search import DEFAULT_CRITERION
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.metrics.significance import LEVEL, tally
from pll_jax.report import formats
from pll_jax.report.page import write_report
from pll_jax.report.study import analyse
from pll_jax.report.study_tables import budget_note
from pll_jax.report.table import MARKS, Score, Table, Value, with_best
from pll_jax.studies.candidate_sources import CandidateSource
from pll_jax.studies.comparison import run_comparison, shared_identity
from pll_jax.studies.experiment import Experiment, paired_scores
from pll_jax.studies.planning import Entrant, by_name, plan_of
from pll_jax.studies.stored_cells import with_stored_seeds
from pll_jax.studies.study import reuse_note, shared_folder
from pll_jax.training.config import Grid

_log = logging.getLogger(__name__)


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
    source = CandidateSource.given(candidates_of(dataset))
    named, dataset = by_name(methods), copy.copy(dataset)
    settings, grids, budgets = settings or {}, grids or {}, budgets or {}
    for name in (*settings, *grids, *budgets):
        require_choice("method of this comparison", name, named)
    entrants = [
        Entrant(m, settings.get(n) or {}, grids.get(n), budgets.get(n)) for n, m in named.items()
    ]
    plans = [plan_of(e, dataset, criterion=criterion, folds=folds, trials=trials) for e in entrants]
    if not (seeds := list(dict.fromkeys(map(as_seed, seeds)))):
        raise InputError("seeds must hold at least one seed.")
    shared: Any = {"dataset": dataset, "source": source, "seeds": seeds, "devices": devices}
    experiments = [Experiment(plan=plan, progress=progress, **shared) for plan in plans]
    with contextlib.nullcontext(output_dir) if output_dir else tempfile.TemporaryDirectory() as at:
        return write_comparison(experiments, at, with_report=bool(output_dir))


def write_comparison(
    experiments: Sequence[Experiment], output_dir: PathLike, *, with_report: bool = True
) -> Comparison:
    identity = with_stored_seeds(shared_identity(experiments[0]), Path(output_dir).expanduser())
    with shared_folder(output_dir, identity) as (folder, held):
        metrics, cells = run_comparison(experiments, folder, held)
        _log.log(
            logging.WARNING if any(c.reused for c in cells) else logging.INFO,
            "%s",
            reuse_note(cells),
        )
        if with_report:
            table, criteria = (
                comparison_table(metrics),
                [criteria_table(metrics)] if metrics["folds"] else [],
            )
            with held():
                write_report(folder, table.title, [table, *criteria, *analyse(cells, folder)])
                write_json(folder / METRICS_FILE, metrics)
    return Comparison(metrics)


def comparison_table(metrics: Mapping[str, Any]) -> Table:
    results = metrics["methods"]
    finished = {name: result for name, result in results.items() if "error" not in result}
    leader = next(iter(finished), None)
    tests = finished[leader]["t_tests"] if leader else {}
    is_tested = any(result["t_tests"] for result in finished.values())
    marks = {name: MARKS.get(test["outcome"], "") for name, test in tests.items()}
    scores = [Score.of(paired_scores(m), marks.get(name, "")) for name, m in finished.items()]
    shown = dict(zip(finished, with_best(scores), strict=True))

    def row(name: str) -> list[Value]:
        if name not in finished:
            return [name, f"failed: {results[name]['error']}"]
        outcomes = [test["outcome"] for test in finished[name]["t_tests"].values()]
        seconds = f"{finished[name]['train_seconds']:.1f}"
        return [name, shown[name], seconds, *([tally(outcomes)] if is_tested else [])]

    is_labelled = all("test_accuracy" in result for result in finished.values())
    score = "Accuracy" if is_labelled else "Covering rate"
    seeds = len(metrics.get("seeds", [None]))
    splits = f"{metrics['folds']} folds" if metrics["folds"] else "the test split"
    notes = [f"{score} in percent, over {splits}{f' and {seeds} seeds' if seeds > 1 else ''}."]
    if finished:
        notes.append(f"A training row has {metrics['mean_candidates']:.2f} candidates on average.")
    notes += _budget_notes(metrics)
    if is_tested:
        notes.append(
            f"Win/tie/loss counts paired t-tests at {LEVEL} against each other method. "
            f"{MARKS['win']} or {MARKS['loss']}: {leader} is significantly better, or worse."
        )
    if any(len(result["t_tests"]) < len(finished) - 1 for result in finished.values()):
        notes.append("A t-test needs several folds, or several seeds that change a score.")
    return Table(
        name="comparison",
        title=f"Methods on {metrics['dataset']}",
        columns=["Method", score, "Training (s)", *(["Win/tie/loss"] if is_tested else [])],
        rows=[row(name) for name in results],
        decimals=2,
        notes=notes,
    )


def criteria_table(metrics: Mapping[str, Any]) -> Table:
    """For a comparison by cross-validation."""
    return Table(
        name="criteria",
        title="Scores that need no true labels",
        columns=["Method", "Covering rate", "Approximated accuracy", "Calibrated loss"],
        rows=[
            [
                name,
                Score(m["covering_rate"]),
                Score(m["approximated_accuracy"]),
                f"{m['calibrated_loss']:.3f}",
            ]
            for name, m in metrics["methods"].items()
            if "error" not in m
        ],
        decimals=2,
        notes=[
            "The covering rate is the share of predictions that are candidates, so the accuracy is "
            "no higher. Approximated accuracy favours overconfident methods. Lower loss is better.",
            *_budget_notes(metrics),
        ],
    )


def _budget_notes(metrics: Mapping[str, Any]) -> list[str]:
    return [budget_note(metrics["trials"].items())] if "trials" in metrics else []
