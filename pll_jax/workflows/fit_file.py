"""From a user's file to a model, each row's likeliest label and a report."""

import dataclasses
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pll_jax._base.errors import InputError
from pll_jax._base.files import PathLike, read_json, write_json, write_text
from pll_jax._base.identity import Identity, default_folder, digest
from pll_jax._base.text import counted, listed
from pll_jax._base.validation import as_groups, as_seed
from pll_jax.data.dataset import Dataset
from pll_jax.features.inputs import Inputs
from pll_jax.features.task import Task, task_of
from pll_jax.fitting.folders import CHECKPOINT_DIR, METRICS_FILE, SETTINGS_FILE, claim, environment
from pll_jax.fitting.jobs import learner_of
from pll_jax.fitting.labels import (
    calibrated_on,
    encode_rows,
    fit_with_posterior,
    label_quality,
    settings_for,
)
from pll_jax.fitting.plan import Plan, usual_budget
from pll_jax.methods._shared.definition import MethodLike, Noise
from pll_jax.models.label_tables import training_labels
from pll_jax.models.loading import reusable_model
from pll_jax.models.model import Model
from pll_jax.models.model_file import MODEL_FILE, as_json
from pll_jax.reading.files import read_file
from pll_jax.reading.layout import Layout
from pll_jax.reading.survey import survey
from pll_jax.report.fit_page import write_fit_report
from pll_jax.report.formats import frame_to_csv

LABELS_FILE, ANNOTATORS_FILE = "labels.csv", "annotators.csv"

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class FileFit:
    """What `fit_file` returns.

    Attributes:
        model: It takes files and DataFrames that have the columns of the training file.
        labels: Each training row's likeliest label, with the columns of ``labels.csv``.
        annotators: The content of ``annotators.csv``; empty if there are no votes.
        metrics: The content of ``metrics.json``.
        reused: Whether the output folder held this fit already.
    """

    model: Model
    labels: pd.DataFrame = dataclasses.field(repr=False)
    annotators: pd.DataFrame = dataclasses.field(repr=False)
    metrics: dict[str, Any] = dataclasses.field(repr=False)
    reused: bool


def fit_file(
    path: PathLike | pd.DataFrame,
    method: MethodLike = "auto",
    *,
    settings: Mapping[str, Any] | None = None,
    budget: int | None = None,
    folds: int = 5,
    encoder: str | None = None,
    noise: Noise | None = None,
    calibrate_on_labels: bool = False,
    seed: int = 0,
    output_dir: PathLike | None = None,
    devices: int | None = None,
    progress: bool = True,
    **layout: Any,
) -> FileFit:
    """Does what ``pll-jax fit`` does. The arguments that are not listed here are as in `fit`.

    Args:
        path: A table, a ``.mat`` or ``.npz`` file, a folder of images with a table, or a DataFrame.
        budget: The most settings to try: by default 6 of a single method, and `auto`'s own number.
        folds: The folds that give each row a label from models that did not train on it.
        encoder: What makes features of photos and free text: ``"auto"``, ``"none"``, a model's
            name or its folder. By default, only the method ``auto`` has one.
        noise: How often a candidate set lacks the true label, or ``"auto"`` to estimate that. By
            default, the method ``auto`` estimates it, and the others take it to be 0.
        calibrate_on_labels: Whether the rows with a true label calibrate the prediction sets.
        output_dir: A folder for the model, the labels and the report. By default none is written.
        **layout: How to read the file, such as ``candidates_column="birds"``.
    """
    run = FileRun(
        path,
        Layout.of(layout),
        method,
        settings or {},
        budget=budget,
        folds=folds,
        seed=seed,
        encoder=encoder,
        noise=noise,
        calibrate_on_labels=calibrate_on_labels,
    )
    for warning in run.facts["warnings"]:
        _log.warning("Warning: %s", warning)
    return run.fit(output_dir, devices=devices, progress=progress)


class FileRun:
    """One fit of a file. It checks its settings before any folder is taken."""

    def __init__(
        self,
        path: PathLike | pd.DataFrame,
        layout: Layout,
        method: MethodLike,
        settings: Mapping[str, Any],
        *,
        budget: int | None,
        folds: int,
        seed: int,
        encoder: str | None,
        noise: Noise | None,
        calibrate_on_labels: bool,
    ) -> None:
        self.labelling = {"encoder": encoder, "noise": noise}  # As the estimator takes them.
        encoder = layout.encoder_for(encoder, [method])
        self.examples = examples = read_file(path, layout, pretrained=encoder != "none")
        self.inputs = inputs = Inputs.fit(examples.features, examples.raw_columns, encoder)
        self.facts, self.seed = survey(examples), as_seed(seed)
        self.calibrates_on_labels = calibrate_on_labels
        if (rows := int((~examples.candidates.all(axis=1)).sum())) < 2:
            raise InputError(
                f"{examples.path} has {counted(rows, 'row')} whose candidates rule out a class. A "
                "fit needs at least 2, so add more labelled rows."
            )
        if calibrate_on_labels and examples.labels is None:
            raise InputError(
                "--calibrate_on_labels needs true labels. Name them in --label_column."
            )
        if inputs.encoders:
            self.facts["reading"]["encoder"] = listed({e.name: 0 for e in inputs.encoders.values()})
            pixels, features = False, inputs.contents(examples.features)
        else:
            dataset = self._dataset(progress=False)
            pixels, features = task_of(dataset).pixels, [dataset.features]
        budget = usual_budget(method, budget)
        search: Any = {"budget": budget, "search_folds": folds, "noise": noise}
        self.plan = Plan.make(
            method, settings_for(inputs, method, settings), pixels=pixels, **search
        )
        if inputs.encoders:  # A method's limit on the rows must not wait for the encoder.
            width = sum(encoder.width for encoder in inputs.encoders.values())
            task = Task(input_shape=(width,), num_classes=len(examples.class_names), pixels=False)
            learner_of(method, self.plan.config, task).check(examples.candidates)
        self.options = as_json(
            {"method": self.plan.name, "settings": settings, "budget": budget, "folds": folds}
        )
        self.extras: dict[str, Any] = {"noise": noise} if noise is not None else {}
        self.extras |= {"calibrate_on_labels": True} if calibrate_on_labels else {}
        self.names = list(getattr(examples.features, "columns", []))
        groups = (
            None if examples.groups is None else as_groups(examples.groups, len(examples.groups))
        )
        self.data = digest(
            *features,
            examples.candidates,
            groups,
            examples.labels,
            [examples.class_names, examples.row_ids, self.names],
            *(vars(examples.annotations).values() if examples.annotations else ()),
        )
        test = examples.test and (examples.test.features, examples.test.labels)
        reading = digest(inputs.columns and vars(inputs.columns), examples.source, *test or ())
        extra: Any = {"calibrate_on_labels": True} if calibrate_on_labels else {}
        self.identity = self.plan.identity(seed=self.seed, data=self.data, columns=reading, **extra)

    def default_folder(self) -> Path:
        name = self.plan.name, self.examples.path.stem
        earlier = default_folder(*name, self._options_identity())
        is_current = earlier.exists() and self.plan.revision == 1
        if is_current and (model := self._finished_model(earlier)):
            is_current = model._pipeline.columns == self.inputs.columns
        return earlier if is_current else default_folder(*name, self.identity)

    def fit(self, output_dir: PathLike | None, *, devices: int | None, progress: bool) -> FileFit:
        with claim(output_dir, self._identity_in(output_dir)) as folder:
            model = self._finished_model(folder) if folder else None
            reused = model is not None
            if model:
                metrics = self._finished_metrics(folder, model)
                _log.warning("The fit in %s is finished already, so it is reused.", folder)
            else:
                model, metrics = self._train(folder, devices, progress)
            assert model._posterior is not None
            labels = training_labels(self.examples, model._posterior)
            if "thresholds" not in model._state:  # The first release's table ended here.
                labels = labels.loc[:, :"review_order"]
            annotators = pd.DataFrame(model.search.get("annotators", []))
            if folder:
                if len(annotators) and not (folder / ANNOTATORS_FILE).exists():
                    write_text(folder / ANNOTATORS_FILE, frame_to_csv(annotators))
                _write_labels(folder / LABELS_FILE, labels)
                page = folder / "report.html"
                if not (reused and page.exists() and b"</html>" in page.read_bytes()):
                    write_fit_report(folder, self.examples, metrics, model._posterior, labels)
            if folder and not reused:
                (folder / MODEL_FILE).unlink(missing_ok=True)  # Of this run, if it was interrupted.
                model.save(folder / MODEL_FILE)
                write_json(folder / METRICS_FILE, metrics)
                shutil.rmtree(folder / CHECKPOINT_DIR, ignore_errors=True)
        return FileFit(
            model=model, labels=labels, annotators=annotators, metrics=metrics, reused=reused
        )

    def _dataset(self, *, progress: bool) -> Dataset:
        examples = self.examples
        fields = {
            name: getattr(examples, name) for name in ("class_names", "groups", "annotations")
        }
        return encode_rows(
            self.inputs, examples.features, examples.candidates, progress=progress, **fields
        )

    def _train(
        self, folder: Path | None, devices: int | None, progress: bool
    ) -> tuple[Model, dict[str, Any]]:
        examples = self.examples
        options: Any = {"seed": self.seed, "devices": devices, "progress": progress}
        model, logits = fit_with_posterior(
            self.plan,
            self._dataset(progress=progress),
            folder=folder,
            source=examples.source,
            **vars(self.inputs),
            **options,
        )
        assert model._posterior is not None
        quality = label_quality(examples, logits, model._posterior)
        if self.calibrates_on_labels and examples.labels is not None:
            model = calibrated_on(model, logits, examples.labels)
        parameters = self.options | {"classes": examples.class_names, "random_state": self.seed}
        parameters |= self.labelling | {"annotators": "annotators" in model.search}
        estimator = {"parameters": parameters, "input_names": self.names or None}
        metrics: dict[str, Any] = self.options | {"seed": self.seed} | self.extras | quality
        if examples.test is not None and examples.test.labels is not None:
            numbers = model._pipeline.encode(examples.test.features, progress=progress)
            metrics["test_accuracy"] = float(
                np.mean(model.predict(numbers) == examples.test.labels)
            )
        metrics |= {"train_seconds": model.train_seconds, "search": model.search}
        metrics |= {"mean_candidates": self.facts["mean_candidates"], "data": self.facts}
        return dataclasses.replace(model, _estimator=estimator), metrics | environment(devices)

    def _finished_model(self, folder: Path) -> Model | None:
        if not (folder / METRICS_FILE).exists():
            return None
        if not (folder / MODEL_FILE).exists():
            _log.warning("%s is gone, so it is fitted again.", folder / MODEL_FILE)
        return reusable_model(folder / MODEL_FILE, self.plan.method, self.plan.config)

    def _finished_metrics(self, folder: Path, model: Model) -> dict[str, Any]:
        if model._pipeline.columns != self.inputs.columns:  # The first release did not check.
            raise InputError(f"{folder} holds a fit to other categories. Choose another folder.")
        if not {"search", "data"} <= set(metrics := read_json(folder / METRICS_FILE)):
            raise InputError(f"{folder / METRICS_FILE} is damaged. Move it away, to fit again.")
        return metrics

    def _identity_in(self, output_dir: PathLike | None) -> Identity:
        record = Path(output_dir or "", SETTINGS_FILE).expanduser()
        if output_dir is None or not record.is_file() or "settings" not in read_json(record):
            return self.identity
        return self._options_identity() | {"revision": self.plan.revision}

    def _options_identity(self) -> Identity:
        """The first release recorded the command's options, and not the settings that they give."""
        return self.options | self.extras | {"seed": self.seed, "data": self.data}


def _write_labels(path: Path, labels: pd.DataFrame) -> None:
    """Writes a file that is gone or cut off. One that the user has edited stays."""
    whole, found = frame_to_csv(labels).encode(), path.read_bytes() if path.exists() else None
    if found is None or (found != whole and whole.startswith(found)):
        if (path.parent / METRICS_FILE).exists():
            _log.warning("%s was %s, so it is written again.", path, "cut off" if found else "gone")
        if found:  # The user may have deleted its last rows.
            write_text(kept := path.with_suffix(".damaged"), found.decode(errors="replace"))
            _log.warning("What it held is kept as %s.", kept)
        write_text(path, whole.decode())
    elif found != whole:
        _log.warning("%s differs from the model's labels, and is left as it is.", path)
