"""Runs the cells of the papers' tables, and writes those with the published figures beside ours."""

import dataclasses
import logging
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pll_jax._base.errors import InputError, require_choice
from pll_jax._base.files import PathLike, write_json
from pll_jax._base.identity import digest
from pll_jax.data.dataset import Dataset
from pll_jax.fitting.folders import METRICS_FILE
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.methods.registry import lookup
from pll_jax.report.formats import to_text
from pll_jax.report.page import write_report
from pll_jax.report.papers import image_table, leaderboard, real_tables, synthetic_table
from pll_jax.report.papers.results import Results
from pll_jax.report.study import write_results
from pll_jax.report.table import Table
from pll_jax.studies import papers, planning
from pll_jax.studies.cells import Cell, DataFacts, Result, facts_of
from pll_jax.studies.papers import Scope
from pll_jax.studies.store import Store
from pll_jax.workflows.experiment import folder_of_point, log_reuse
from pll_jax.workflows.study import write_study

LAYOUTS: dict[str, Callable[[Results], Table]] = {
    "leaderboard": leaderboard.accuracies,
    "causalpll_1": image_table.accuracies,
    "causalpll_ablation": image_table.ablation,
    "mgpll_1": real_tables.characteristics,
    "mgpll_2": synthetic_table.wins_ties_losses,
    "mgpll_3": real_tables.accuracies,
    "mgpll_4": real_tables.ablation,
    "mgpll_departures": real_tables.departures,
    "mgpll_likelihood": synthetic_table.likelihoods,
}

_DATASETS = [*papers.IMAGE_SETS, *papers.REAL_SETS, *papers.UCI_SETS]
_INTRODUCTION = (
    "A leaderboard, and the tables of the CausalPLL and MGPLL papers. Rows marked published are "
    "the papers' figures, and all others were measured with pll-jax. Accuracies are percentages, "
    "and the best of ours is bold. The lines under a paper's table hold its claims against ours."
)
_QUICK = (
    f"This is the quick version: at most {papers.QUICK_ROWS:,} rows, {papers.QUICK_FOLDS} folds, "
    f"{papers.QUICK_STEPS} steps and no search. It is not comparable with the published figures."
)

_log = logging.getLogger(__name__)


def reproduce(
    tables: Sequence[str] = ("all",),
    *,
    quick: bool = False,
    seed: int = 0,
    seeds: Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    datasets: Collection[str] = (),
    methods: Collection[str] = (),
    stand_ins: Mapping[str, MethodLike] | None = None,
    report_only: bool = False,
    data_dir: PathLike | None = None,
    output_dir: PathLike | None = None,
    devices: int | None = None,
) -> str:
    """Does what ``python -m experiments.reproduce`` does, and returns the tables as text.

    Its flags are the arguments. `settings` and `sweep` are as in `run_study`. `stand_ins` are your
    own methods, by the names of the built-in ones whose places they take in the tables.
    """
    for what, given, choices in (
        ("table", tables or [""], [*LAYOUTS, "all"]),
        ("data set", datasets, _DATASETS),
        ("method", methods, papers.NAMES),
    ):
        for name in given:
            require_choice(what, name, choices)
    tables = [n for n in LAYOUTS if n in tables or ("all" in tables and n != "leaderboard")]
    changed = [name for name in papers.NAMES if name != "auto"]
    listing, own_methods = (
        changed if "leaderboard" in tables else papers.IN_THE_PAPERS,
        stand_ins or {},
    )
    named = {name: own_methods.get(name, name) for name in listing}

    def scope_at(point: Mapping[str, Any]) -> Scope:
        by_method = planning.settings_by_method(named, {**(settings or {}), **point})
        by_method = {method: own for method, own in by_method.items() if own}
        return Scope(quick=quick, seed=seed, seeds=seeds, settings=by_method, stand_ins=own_methods)

    scopes = [(point, scope_at(point)) for point in planning.points_of(sweep or {}, settings or ())]
    default = Path("runs", f"reproduce-{digest(scope_at({}).record(), *sorted(sweep or ()))[:8]}")
    with Store.open(output_dir or default, {"quick": quick}) as store:
        used = {cell.dataset.name for name in tables for cell in papers.CELLS[name](Scope())}
        used |= set(papers.REAL_SETS if "mgpll_1" in tables else ())
        wanted = [n for n in _DATASETS if n in used and n in (datasets or used) and not report_only]
        loaded = {name: _load(store, name, data_dir, quick=quick) for name in wanted}
        facts, every, texts = store.read()["datasets"], [], []

        def with_data(cell: Cell, is_wanted: bool) -> Cell:
            name, known = cell.dataset.name, facts.get(cell.dataset.name) or {}
            stored = DataFacts(
                name, name in papers.IMAGE_SETS, known.get("digest"), known.get("mask_digest")
            )
            is_run = is_wanted and (
                not methods or any(own_methods.get(m, m) == cell.options.method for m in methods)
            )
            dataset = (loaded.get(name) if is_run else None) or stored
            return dataclasses.replace(cell, dataset=dataset).with_options(devices=devices)

        for point, scope in scopes:
            folder = folder_of_point(store.folder, point)
            # The report also keeps the tables that earlier commands wrote there.
            shown = [n for n in LAYOUTS if n in tables or (folder / f"{n}.json").exists()]
            results = {
                name: store.run([with_data(c, name in tables) for c in papers.CELLS[name](scope)])
                for name in shown
            }
            with store.held():
                made = _write_tables(results, facts, scope, folder)
            texts += [to_text(made[name]) for name in tables]
            every += [r.at(point) for name in shown for r in results[name] if r.metrics]
        log_reuse(every)
        with store.held():
            write_results(every, store.folder)
            if sweep and every:
                write_study(every, store.folder)
        return "\n\n".join([*texts, f"Files: {store.folder}"])


def _load(store: Store, name: str, data_dir: PathLike | None, *, quick: bool) -> Dataset | None:
    """Records its sizes and digests, or with None that it is absent, unless it was here before."""
    try:
        whole = dataclasses.replace(papers.load(name, data_dir), name=name)
    except InputError as error:
        _log.warning("Leaving out %s: %s", name, error)
        with store.changing() as contents:
            contents["datasets"].setdefault(name, None)
        return None
    facts = facts_of(dataset := papers.shortened(whole) if quick else whole)
    with store.changing() as contents:
        earlier = contents["datasets"].get(name) or {}
        if any(earlier.get(key) not in (None, getattr(facts, key)) for key in facts._fields[2:]):
            raise InputError(
                f"The {name} that was read differs from the one behind the results in "
                f"{store.folder}. Give that data, or choose another output folder."
            )
        contents["datasets"][name] = {
            "examples": len(whole),
            "features": whole.features[0].size,
            "classes": whole.num_classes,
            "mean_candidates": None if whole.candidates is None else whole.mean_candidates,
            "digest": facts.digest,
            "mask_digest": facts.mask_digest,
        }
    return dataset


def _write_tables(
    results: Mapping[str, Sequence[Result]], facts: Mapping[str, Any], scope: Scope, folder: Path
) -> dict[str, Table]:
    made = {}
    for name, cells in results.items():
        table = LAYOUTS[name](read := Results(cells, facts, scope, folder))
        own = [f"{papers.NAMES[m]} is {lookup(o).name} here." for m, o in scope.stand_ins.items()]
        notes = [*table.notes, *own, *[_QUICK] * scope.quick, *read.caveats()]
        made[name] = dataclasses.replace(table, notes=notes, command=_command(name, scope))
    write_report(folder, "Results", list(made.values()), [_INTRODUCTION])
    summary = {name: dataclasses.asdict(table) for name, table in made.items()}
    write_json(folder / METRICS_FILE, {"tables": summary, **scope.record()})
    return made


def _command(table: str, scope: Scope) -> str:
    parts = [f"python -m experiments.reproduce --table={table}"]
    parts += ["--module=YOUR_FILE"] * bool(scope.stand_ins)
    parts += ["--quick"] * scope.quick + [f"--seed={scope.seed}"] * bool(scope.seed)
    parts += [f"--seeds={','.join(map(str, scope.seeds))},"] if scope.seeds else []
    for method, changes in scope.settings.items():
        parts += [shlex.quote(f"--set={method}.{name}={value}") for name, value in changes.items()]
    return " ".join(parts)
