"""From a user's file to a model, each row's likeliest label and a report."""

import dataclasses
import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from pll_jax._base.errors import InputError
from pll_jax._base.evidence import evidence_of
from pll_jax._base.files import PathLike, read_json, write_json, write_text
from pll_jax._base.identity import default_folder
from pll_jax.fitting.fit import fit_models
from pll_jax.fitting.folders import CHECKPOINT_DIR, METRICS_FILE, claim, environment
from pll_jax.fitting.identity import run_identity
from pll_jax.fitting.jobs import learner_of
from pll_jax.fitting.options import Options, Plan
from pll_jax.fitting.user_rows import with_plain_labels
from pll_jax.labels.coverage import coverage_thresholds
from pll_jax.labels.label_noise import Noise
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.metrics.criteria import covering_rate
from pll_jax.models.label_tables import training_labels
from pll_jax.models.loading import keep_model, reusable_model
from pll_jax.models.model import Model, TrainingRows
from pll_jax.models.model_file import MODEL_FILE, ROWS_FILE, as_json
from pll_jax.reading.examples import TrainingExamples
from pll_jax.reading.layout import Layout
from pll_jax.report.fit_page import write_fit_report
from pll_jax.report.formats import frame_to_csv
from pll_jax.training.config import Grid
from pll_jax.workflows.aggregate import aggregate_examples, label_metrics
from pll_jax.workflows.file_data import FileData
from pll_jax.workflows.review import keep_rows

LABELS_FILE, ANNOTATORS_FILE = "labels.csv", "annotators.csv"

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class FileFit:
    """What `fit_file` returns.

    Attributes:
        model: It takes files and DataFrames that have the columns of the training file.
            Votes without features give none.
        labels: Each training row's likeliest label, with the columns of ``labels.csv``.
        annotators: The content of ``annotators.csv``; empty if there are no votes.
        metrics: The content of ``metrics.json``.
        reused: Whether the output folder held this fit already.
        folder: The output folder, if there is one.
    """

    model: Model | None
    labels: pd.DataFrame = dataclasses.field(repr=False)
    annotators: pd.DataFrame = dataclasses.field(repr=False)
    metrics: dict[str, Any] = dataclasses.field(repr=False)
    reused: bool
    folder: Path | None


def fit_file(
    path: PathLike | Sequence[PathLike] | pd.DataFrame,
    method: MethodLike = "auto",
    *,
    settings: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    budget: int | None = None,
    folds: int | None = None,
    encoder: str | None = None,
    noise: Noise | None = None,
    calibrate_on_labels: bool = False,
    seed: int = 0,
    output_dir: PathLike | None = None,
    devices: int | None = None,
    progress: bool = True,
    **layout: Any,
) -> FileFit:
    """Does what ``pll-jax fit`` does. The arguments that are not listed here are `Options`.

    Args:
        path: A table, a ``.mat`` or ``.npz`` file, a folder of images with a table, or a DataFrame.
            It may also hold votes alone, as in `aggregate`, or be a list of tables of one form.
        budget: The most settings to try: by default 6 of a single method, and `auto`'s own number.
        folds: They give each row a score from models that did not see it; five by default.
        encoder: What makes features of photos and free text: ``"auto"``, ``"none"``, a model's
            name or its folder. By default, only the method ``auto`` has one.
        calibrate_on_labels: Whether the rows with a true label calibrate the prediction sets.
        output_dir: A folder for the model, the labels and the report. By default none is written.
        **layout: How to read the file, such as ``candidates_column="birds"``.
    """
    options = Options(
        method=method,
        settings=settings,
        grid=grid,
        budget=budget,
        folds=folds,
        noise=noise,
        seed=seed,
        devices=devices,
        progress=progress,
    )
    data = FileData.read(path, Layout.of(layout), encoder, [method])
    for warning in data.facts["warnings"]:
        _log.warning("Warning: %s", warning)
    return fit_data(data, options, output_dir, calibrate_on_labels=calibrate_on_labels)


def fit_data(
    data: FileData,
    options: Options,
    output_dir: PathLike | None,
    *,
    calibrate_on_labels: bool,
    needs_folder: bool = False,
) -> FileFit:
    """With `needs_folder` and no `output_dir`, the results go to a folder under runs/."""
    examples, plan = data.examples, Plan(data.options(options), pixels=data.task.pixels)
    if calibrate_on_labels and examples.labels is None:
        raise InputError("--calibrate_on_labels needs true labels. Name them in --label_column.")
    if not examples.has_features and (plan.name != "auto" or options.settings or options.budget):
        raise InputError(
            f"{examples.path} has votes but no features, so no classifier is trained. Drop the "
            "method and its settings, or give the items' table, with these votes in --votes."
        )
    if data.inputs.encoders:  # A method's limit on the rows must not wait for the encoder.
        learner_of(options.method, plan.config, data.task).check(examples.candidates)
    asked = {"calibrate_on_labels": True} if calibrate_on_labels else {}
    digests = data.digests() | asked
    identity = run_identity(plan, data.task, data=digests, annotations=examples.annotations)
    if needs_folder and not output_dir:
        output_dir = default_folder(plan.name, examples.path.stem, identity)
    with claim(output_dir, identity, files=examples.files) as folder:
        if examples.has_features:
            finished = _finished(plan, folder) if folder else None
            model, metrics = finished or _train(data, plan, folder, calibrate_on_labels)
            assert model.training_rows
            posterior, is_reused = model.training_rows.posterior, bool(finished)
            labels = training_labels(examples, posterior)
            annotators = pd.DataFrame(model.training_rows.annotators)
        else:  # It takes no longer than reading what is stored.
            noise = "auto" if options.noise is None else options.noise
            found, model = aggregate_examples(examples, data.facts, noise=noise), None
            labels, annotators, metrics = found.labels, found.annotators, found.metrics
            posterior = found.probabilities.to_numpy()
            is_reused = bool(folder) and (folder / METRICS_FILE).exists()
        result = FileFit(
            model=model,
            labels=labels,
            annotators=annotators,
            metrics=metrics,
            reused=is_reused,
            folder=folder,
        )
        if folder:
            _write(folder, result, examples, posterior)
    return result


def _write(folder: Path, fit: FileFit, examples: TrainingExamples, posterior: np.ndarray) -> None:
    """A reused fit gets only the files that it has lost."""
    _write_table(folder / LABELS_FILE, fit.labels)
    if len(fit.annotators):
        _write_table(folder / ANNOTATORS_FILE, fit.annotators)
    keep_rows(folder, examples, fit.labels)
    page = folder / "report.html"
    if not (fit.reused and page.exists() and b"</html>" in page.read_bytes()):
        write_fit_report(folder, examples, fit.metrics, posterior, fit.labels, fit.annotators)
    if fit.model and not fit.reused:
        (folder / MODEL_FILE).unlink(missing_ok=True)  # Of this run, if it was interrupted.
        keep_model(folder / MODEL_FILE, fit.model)
    if fit.model:
        fit.model.warn_of_kept_rows(folder / MODEL_FILE)
    if not (fit.reused and fit.model):
        write_json(folder / METRICS_FILE, fit.metrics)
        shutil.rmtree(folder / CHECKPOINT_DIR, ignore_errors=True)


def _train(
    data: FileData, plan: Plan, folder: Path | None, calibrate_on_labels: bool
) -> tuple[Model, dict[str, Any]]:
    examples, options = data.examples, plan.options
    dataset = with_plain_labels(data.encoded(progress=options.progress), options)
    (model,), _ = fit_models(plan, dataset, folder, keeps_models=False)
    rows = model.training_rows
    assert rows
    if calibrate_on_labels and examples.labels is not None:
        is_known = examples.labels >= 0
        truth = examples.labels[is_known, None] == np.arange(dataset.num_classes)
        thresholds = coverage_thresholds(softmax(rows.logits[is_known], axis=1), truth)
        model = model.with_thresholds(thresholds)
    asked = {name: getattr(options, name) for name in ("budget", "folds", "noise")}
    asked = as_json({"method": plan.name, "settings": options.settings or {}, **asked})
    metrics = asked | {"seed": options.seed, "calibrate_on_labels": calibrate_on_labels}
    metrics |= label_metrics(examples, rows.posterior, rows.right_labels)
    metrics |= _classifier_metrics(examples, rows)
    if examples.test is not None and examples.test.labels is not None:
        numbers = data.inputs.apply(examples.test.features, progress=options.progress)
        metrics["test_accuracy"] = float(np.mean(model.predict(numbers) == examples.test.labels))
    search = model.search | ({"annotators": rows.annotators} if rows.annotators else {})
    metrics |= {"train_seconds": model.train_seconds, "search": search}
    metrics |= {"mean_candidates": data.facts["mean_candidates"], "data": data.facts}
    parameters = asked | {"classes": examples.class_names, "random_state": options.seed}
    parameters |= {"encoder": data.encoder, "annotators": bool(rows.annotators)}
    estimator = {"parameters": parameters, "input_names": data.column_names or None}
    model = dataclasses.replace(model.with_inputs(data.inputs), estimator=estimator)
    return model, metrics | environment(options.devices)


def _finished(plan: Plan, folder: Path) -> tuple[Model, dict[str, Any]] | None:
    if not (folder / METRICS_FILE).exists():
        return None
    if not {"search", "data"} <= set(metrics := read_json(folder / METRICS_FILE)):
        raise InputError(f"{folder / METRICS_FILE} is damaged. Move it away, to fit again.")
    model = reusable_model(folder / MODEL_FILE, plan.options.method, plan.config)
    if not (model and model.training_rows):
        lost = folder / (ROWS_FILE if model else MODEL_FILE)
        _log.warning("The finished fit lacks a whole %s, so it is fitted again.", lost)
        return None
    _log.warning("The fit in %s is finished already, so it is reused.", folder)
    return model, metrics


def _classifier_metrics(examples: TrainingExamples, found: TrainingRows) -> dict[str, float]:
    """Of the out-of-fold predictions. All but the last need no true labels."""
    labelled, predicted = ~examples.unlabelled, found.logits.argmax(axis=1)
    mask, rows = examples.candidates[labelled], examples.scored_rows
    metrics = {
        "covering_rate": covering_rate(found.logits[labelled], evidence_of(mask)),
        "constant_covering_rate": float(mask.mean(axis=0).max()),
        "approximated_accuracy": float(found.posterior[labelled, predicted[labelled]].mean()),
    }
    if examples.labels is not None and rows.any():
        metrics["out_of_fold_accuracy"] = float(np.mean(predicted[rows] == examples.labels[rows]))
    return metrics


def _write_table(path: Path, table: pd.DataFrame) -> None:
    """Writes a file that is gone or cut off. One that the user has edited stays."""
    whole, found = frame_to_csv(table).encode(), path.read_bytes() if path.exists() else None
    if found is None or (found != whole and whole.startswith(found)):
        if (path.parent / METRICS_FILE).exists():
            _log.warning("%s was %s, so it is written again.", path, "cut off" if found else "gone")
        if found:  # The user may have deleted its last rows.
            write_text(kept := path.with_suffix(".damaged"), found.decode(errors="replace"))
            _log.warning("What it held is kept as %s.", kept)
        write_text(path, whole.decode())
    elif found != whole:
        _log.warning("%s differs from what the fit found, and is left as it is.", path)
