"""Several methods on one task, with the same candidate sets and the same folds."""

import dataclasses
import itertools
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.files import read_json, write_array
from pll_jax._base.identity import Identity, differences, digest, plain_name
from pll_jax.fitting.folders import METRICS_FILE, SETTINGS_FILE, environment, require_identity
from pll_jax.fitting.folds import assign_folds
from pll_jax.metrics.significance import paired_t_test
from pll_jax.studies.candidate_sources import CandidateSource
from pll_jax.studies.cross_validation import FOLDS_FILE
from pll_jax.studies.experiment import CANDIDATES_FILE, Experiment, Metrics, paired_scores
from pll_jax.studies.stored_cells import finished_cells, stored_identity, with_stored_seeds
from pll_jax.studies.study import Cell, attempt, cell_of, share_out


def comparison_identity(experiments: Sequence[Experiment]) -> Identity:
    """Its experiments differ in their plans alone."""
    plans = {experiment.name: experiment.plan.identity() for experiment in experiments}
    return shared_identity(experiments[0]) | {"plans": plans}


def shared_identity(experiment: Experiment) -> Identity:
    return experiment.task(experiment.seeds) | {"folds": experiment.plan.folds}


def run_comparison(
    experiments: Sequence[Experiment], folder: Path, held: Callable[[], Any]
) -> tuple[Metrics, list[Cell]]:
    """In a `shared_folder` that has the `shared_identity`."""
    with held():
        _take_over(experiments, folder)
        source = _share_task(experiments[0], folder)
    outcomes = {}

    def work(experiment: Experiment, wait: bool) -> None:
        shared, home = (
            dataclasses.replace(experiment, source=source),
            _home(folder, experiment.name),
        )
        outcomes[experiment.name] = attempt(shared, home, wait=wait)

    share_out(experiments, work)
    results, cells = {e.name: outcomes[e.name][0] for e in experiments}, []
    for seed, experiment in itertools.product(experiments[0].seeds, experiments):
        metrics, reused = outcomes[experiment.name]
        home = experiment.home_of(seed, _home(folder, experiment.name))
        metrics = metrics if "error" in metrics else read_json(home / METRICS_FILE)
        cells.append(
            cell_of(experiment, seed, {}, metrics)._replace(folder=home, reused=seed in reused)
        )
    _add_t_tests(results)
    finished = [result for result in results.values() if "error" not in result]
    shared = {"mean_candidates": finished[0]["mean_candidates"]} if finished else {}
    record = comparison_identity(experiments) | environment(experiments[0].devices)
    record["trials"] = {cell.method: cell.trials for cell in cells}
    return {"methods": results} | shared | record, cells


def _share_task(experiment: Experiment, folder: Path) -> CandidateSource:
    """Stores each seed's mask and folds. Every method reads that mask, in a later start too."""
    dataset, folds, masks = experiment.dataset, experiment.plan.folds, {}
    for seed in experiment.seeds:
        home = experiment.home_of(seed, folder)
        masks[seed] = experiment.source.stored(dataset, seed, home / CANDIDATES_FILE)
        if folds:
            write_array(home / FOLDS_FILE, assign_folds(len(dataset), folds, seed, dataset.groups))
    return dataclasses.replace(experiment.source, masks=masks)


def _take_over(experiments: Sequence[Experiment], folder: Path) -> None:
    """A comparison may gain methods, but not lose or change one. Those that failed start afresh."""
    earlier = (
        read_json(folder / METRICS_FILE)["methods"] if (folder / METRICS_FILE).exists() else {}
    )
    failed = {_home(folder, name) for name in earlier if "error" in earlier[name]}
    wanted = {_home(folder, experiment.name): experiment for experiment in experiments}
    for home in {path.parent for path in folder.glob(f"methods/*/{SETTINGS_FILE}")} - failed:
        if home not in wanted:
            raise InputError(
                f"{folder} holds a comparison that also has {home.name}. Name that method too, or "
                "choose another output folder."
            )
        identity = with_stored_seeds(wanted[home].identity(wanted[home].seeds), home)
        require_identity(home, identity, cure="Choose another output folder.")
    for home in failed:
        stored, experiment = stored_identity(home), wanted.get(home)
        is_same = experiment and not differences(
            stored, with_stored_seeds(experiment.identity(experiment.seeds), home)
        )
        finished = set(finished_cells([home]).values())
        if is_same and finished:  # Its other seeds went well.
            for seed_home in set(home.glob("seed-*")) - finished:
                shutil.rmtree(seed_home, ignore_errors=True)
        elif finished:
            (folder / "failed").mkdir(exist_ok=True)
            home.rename(
                Path(tempfile.mkdtemp(prefix=f"{home.name}-", dir=folder / "failed"), home.name)
            )
        else:
            shutil.rmtree(home, ignore_errors=True)
    if failed:  # From here on, their folders hold new work.
        (folder / METRICS_FILE).unlink()


def _home(folder: Path, method: str) -> Path:
    name = method if plain_name(method) == method else f"{plain_name(method)}-{digest(method)}"
    return folder / "methods" / name


def _add_t_tests(results: dict[str, Metrics]) -> None:
    scores = {name: paired_scores(m) for name, m in results.items() if "error" not in m}
    for name, ours in scores.items():
        results[name]["t_tests"] = {
            rival: paired_t_test(ours, theirs)._asdict()
            for rival, theirs in scores.items()
            # Seeds that change neither method's score are one observation, not several.
            if rival != name
            and ("fold_covering_rates" in results[name] or np.ptp(ours) or np.ptp(theirs))
        }
