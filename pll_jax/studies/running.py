"""Trains and scores one cell, in a folder of its own."""

import dataclasses
import functools
import logging
import shutil
import zipfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from pll_jax._base.errors import BusyError
from pll_jax._base.files import atomic_write, read_json, write_json
from pll_jax._base.identity import default_folder, digest
from pll_jax.data.dataset import Dataset, candidates_of
from pll_jax.fitting.fit import fit_models, model_paths, run_on, whole_job
from pll_jax.fitting.folders import CHECKPOINT_DIR, METRICS_FILE, claim, environment
from pll_jax.fitting.folds import assign_folds
from pll_jax.fitting.jobs import fit_jobs
from pll_jax.fitting.options import Epoch, Plan
from pll_jax.models.loading import reusable_model
from pll_jax.models.model import Model
from pll_jax.models.model_file import MODEL_FILE
from pll_jax.studies.candidate_sources import stored_mask
from pll_jax.studies.cells import Cell
from pll_jax.studies.cross_validation import run_folds
from pll_jax.studies.epochs import EPOCHS_FILE, EpochScores
from pll_jax.studies.latents import latent_scores
from pll_jax.studies.predictions import write_predictions
from pll_jax.studies.scores import Metrics, mean_of, split_metrics
from pll_jax.training.parallel import separate_devices

CANDIDATES_FILE = "candidates.npy"

_OWN_FILES = ("*.np[yz]", "*.png", "*.pdf", "*.svg", "*.csv", "models/*.npz")

_log = logging.getLogger(__name__)


class CallbackError(Exception):
    """Carries an error of the user's callback, which is no failure of the cell."""


def draw_mask(cell: Cell) -> np.ndarray:
    dataset, source = _dataset_of(cell), cell.candidates
    return source.draw(dataset, cell.options.seed) if source else candidates_of(dataset)


def is_whole(cell: Cell, folder: Path) -> bool:
    """A quick look, which opens no model."""
    others = [folder / METRICS_FILE, *[folder / EPOCHS_FILE] * cell.has_curves]
    models = model_paths(folder, cell.folds)
    return all(map(Path.exists, others)) and all(map(zipfile.is_zipfile, models))


def finish(cell: Cell, folder: Path, draw: Callable[[], np.ndarray], twin: Path | None) -> bool:
    """Completes a cell in a folder that is claimed, and returns whether it was reused.

    `draw` gives its candidate sets, and `twin` is another folder in which it is finished.
    """
    plan, path = cell.plan, folder / METRICS_FILE
    if twin and not path.exists():
        _copy_run(twin, folder)
    if is_reused := path.exists():
        paths = model_paths(folder, cell.folds)
        if lost := [p for p in paths if not reusable_model(p, cell.options.method, plan.config)]:
            _log.warning("The finished run lacks a whole %s, so it is rebuilt.", lost[0])
            is_reused = False
        else:
            _log.warning("The run in %s is finished already, so it is reused.", folder)
    if is_reused and not (cell.has_curves and not (folder / EPOCHS_FILE).exists()):
        return True
    dataset = _with_mask(cell, folder, draw)
    if not is_reused:
        metrics, models = _train_and_score(cell, dataset, folder)
        if dataset.labels is not None and models[0].has_latents:
            scores = [latent_scores(m, *_split(cell, dataset, k)) for k, m in enumerate(models)]
            metrics["latents"] = mean_of(scores)
        metrics |= cell.describe(dataset, models, folder)
        metrics["mean_candidates"] = dataset.mean_candidates
        metrics["mask_digest"] = digest(dataset.candidates)
        config = {"config": dataclasses.asdict(plan.final_config({}))}
        write_json(path, metrics | cell.identity | config | environment(cell.options.devices))
    if cell.has_curves and not (folder / EPOCHS_FILE).exists():
        _log.info("Training %s again, for the scores of its epochs.", folder)
        again = dataclasses.replace(cell, selected=read_json(path).get("selected"))
        _train_and_score(again, dataset, scratch := folder / "retraced")
        (scratch / EPOCHS_FILE).replace(folder / EPOCHS_FILE)
        shutil.rmtree(scratch)
    return False


def train_together(
    cells: Sequence[Cell], folders: Sequence[Path], masks: Callable[[Cell], np.ndarray]
) -> None:
    """Leaves the models of one cell's seeds, if there are several devices and no folds for them."""
    first, seeds = cells[0], [str(cell.options.seed) for cell in cells]
    checkpoints = folders[0] / CHECKPOINT_DIR / "-".join(["seeds", *seeds])
    is_searched = first.folds or first.plan.grid != [{}] or first.plan.portfolio
    is_watched = first.has_curves or first.options.on_epoch
    is_begun = any(path for folder in folders for path in folder.glob(f"{CHECKPOINT_DIR}/[0-9]*"))
    # Their checkpoint resumes on any number of devices.
    is_spread = separate_devices(first.options.devices) > 1 or checkpoints.exists()
    if is_searched or is_watched or is_begun or not is_spread:
        return
    with suppress(BusyError), ExitStack() as stack:  # With other workers, each takes its own.
        jobs = []
        for cell, folder, mask in zip(cells, folders, list(map(masks, cells)), strict=True):
            stack.enter_context(claim(folder, cell.identity))
            job = whole_job(cell.plan, dataset := _with_mask(cell, folder, mask.copy))
            jobs.append(dataclasses.replace(job, config=cell.plan.final_config({})))
        run = run_on(first.plan, dataset, None, length=len(dataset)).titled(f"{len(jobs)} seeds")
        run = dataclasses.replace(run, checkpoint_dir=checkpoints)
        fit_jobs(run, first.options.method, jobs, paths=[home / MODEL_FILE for home in folders])


def _dataset_of(cell: Cell) -> Dataset:
    assert isinstance(cell.dataset, Dataset)
    return cell.dataset


def _with_mask(cell: Cell, folder: Path, draw: Callable[[], np.ndarray]) -> Dataset:
    dataset = _dataset_of(cell)
    return dataset.with_candidates(stored_mask(folder / CANDIDATES_FILE, dataset, draw))


def _train_and_score(cell: Cell, dataset: Dataset, folder: Path) -> tuple[Metrics, list[Model]]:
    scores = EpochScores(folder, functools.partial(_split, cell, dataset))
    name = default_folder(cell.label or cell.plan.name, dataset.name, cell.identity).name

    def watch(epoch: Epoch) -> None:
        if cell.has_curves:
            scores(epoch)
        try:
            if cell.options.on_epoch:
                cell.options.on_epoch(dataclasses.replace(epoch, run=name))
        except Exception as error:
            raise CallbackError(error) from error

    on_epoch = watch if cell.has_curves or cell.options.on_epoch else None
    plan = Plan(dataclasses.replace(cell.options, on_epoch=on_epoch), pixels=cell.plan.pixels)
    if cell.folds:
        result = run_folds(plan, dataset, cell.folds, folder, cell.selected)
        metrics, models = result.metrics, result.models
        write_predictions(folder, dataset, result.logits, result.folds)
    else:
        assert dataset.test is not None
        models, selection = fit_models(plan, dataset, folder, selected=cell.selected)
        logits = models[0].logits(dataset.test.features)
        metrics = split_metrics(dataset, models[0], logits) | selection
        write_predictions(folder, dataset.test, logits, np.zeros(len(logits), int))
    if cell.has_curves:
        scores.finish(sum(len(next(iter(model.history.values()), ())) for model in models))
    return metrics, models


def _split(cell: Cell, dataset: Dataset, fold: int) -> tuple[Dataset, Dataset]:
    if not cell.folds:
        assert dataset.test is not None
        return dataset, dataset.test
    is_tested = assign_folds(len(dataset), cell.folds, cell.options.seed, dataset.groups) == fold
    return dataset.take(~is_tested), dataset.take(is_tested)


def _copy_run(source: Path, target: Path) -> None:
    """The metrics come last, so the copy counts as finished only once it is whole."""
    files = [path for pattern in _OWN_FILES for path in source.glob(pattern)]
    for path in (*files, source / METRICS_FILE):
        with path.open("rb") as original, atomic_write(target / path.relative_to(source)) as copy:
            shutil.copyfileobj(original, copy)
