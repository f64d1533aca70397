"""Opens stored models, and keeps those of a run."""

import contextlib
import logging
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np

from pll_jax._base.errors import DamagedError, InputError
from pll_jax._base.files import PathLike
from pll_jax.methods._shared.definition import MethodDefinition, MethodLike
from pll_jax.methods.registry import lookup, method_names
from pll_jax.models import migrations
from pll_jax.models.model import Model, TrainingRows
from pll_jax.models.model_file import (
    MODEL_FILE,
    ROWS_FILE,
    damaged,
    read_model_file,
    write_model_file,
)
from pll_jax.networks.own import is_nnx
from pll_jax.training.config import BaseConfig
from pll_jax.training.user_objects import KINDS, UserObject

_log = logging.getLogger(__name__)


def load_model(
    path: PathLike, *, backbone: Any = None, method: MethodDefinition | None = None
) -> Model:
    """Loads the model of a finished run from the run's folder, or a file from `Model.save`.

    Files hold no code. So a model needs your own Flax module again as its `backbone`, and your own
    `method` unless that is registered.
    """
    path = Path(path).expanduser()
    if is_run := path.is_dir():
        if not (path / MODEL_FILE).exists():
            raise InputError(
                f"{path} holds no {MODEL_FILE}. If its run is unfinished, start it again; if it "
                "has several seeds, give one seed's folder. Votes without features give no model."
            )
        path /= MODEL_FILE
    description, arrays = read_model_file(path)
    try:
        description = migrations.model(description, arrays)
        if is_run and (rows := _read_rows(path.with_name(ROWS_FILE))):
            description["training_rows"] = rows
            if "annotators" in (source := (description["inputs"] or {}).get("source", {})):
                source["annotators"] = [one["annotator"] for one in rows["annotators"]]
        if method is not None and lookup(method).name != description["method"]:
            raise InputError(f"{path} is a model of {description['method']}. Give that method.")
        if method is None and description["method"] not in method_names():
            raise InputError(
                f"{path} is a model of {description['method']!r}, which this pll-jax does not "
                "have. If the method is your own, use load_model(path, method=definition)."
            )
        _insert_backbone(path, description, backbone)
        model = Model._restore(description, arrays, method)
    except (KeyError, TypeError, ValueError) as error:
        raise error if isinstance(error, InputError) else damaged(path) from error
    if backbone is not None:  # A module with other weights fails here, and not at a later call.
        model.logits(np.zeros((1, *model.task.input_shape)))
    return model


def keep_model(path: Path, model: Model) -> None:
    """In a run's folder. What is known of single rows lies beside the model that may leave it."""
    if path.name == MODEL_FILE and (rows := model.training_rows):
        path.with_name(ROWS_FILE).unlink(missing_ok=True)
        arrays: dict[str, Any] = {"posterior": rows.posterior, "logits": rows.logits}
        arrays |= {"vote_weights": rows.vote_weights or {}}
        records = {"annotators": rows.annotators, "right_labels": rows.right_labels}
        write_model_file(path.with_name(ROWS_FILE), records, arrays)
    write_model_file(path, *model._stored())


def reusable_model(path: Path, method: MethodLike, config: BaseConfig) -> Model | None:
    """What an earlier start of this run left, if it is whole. A damaged file is moved aside."""
    if not path.exists():
        return None
    backbone = getattr(getattr(config, "backbone", None), "value", None)
    try:
        return load_model(
            path.parent if path.name == MODEL_FILE else path,
            backbone=backbone,
            method=None if isinstance(method, str) else method,
        )
    except DamagedError:
        aside = path.replace(path.with_suffix(".damaged"))
        _log.warning("%s is damaged, so it is fitted again. The file is kept as %s.", path, aside)
        return None


def _read_rows(path: Path) -> dict[str, Any] | None:
    """The model predicts without them, so they may be absent or damaged."""
    with contextlib.suppress(InputError):
        description, arrays = read_model_file(path)
        return arrays | {
            name: description[name] for name in description.keys() & TrainingRows._fields
        }
    return None


def _insert_backbone(path: Path, description: dict[str, Any], backbone: Any) -> None:
    configs = [part["config"] for part in (description, *description["members"])]
    wanting = [c for c in configs if str(dict(c).get("backbone")).startswith(KINDS[nn.Module][0])]
    if wanting and not (isinstance(backbone, nn.Module) or is_nnx(backbone)):
        raise InputError(
            f"{path} was trained on a backbone of your own ({wanting[0]['backbone']:.200}). Load "
            "it from Python, with that Flax module: load_model(path, backbone=module)."
        )
    if backbone is not None and not wanting:
        raise InputError(f"{path} has no backbone of your own. Load it without one.")
    for config in wanting:
        # Only a warning, since another release of Flax may describe the same module otherwise.
        if (given := str(UserObject(backbone))) != config["backbone"]:
            _log.warning("Warning: %s was trained on %s, not %s.", path, config["backbone"], given)
        config["backbone"] = backbone
