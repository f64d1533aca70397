"""Opens stored models."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pll_jax.ensemble import Ensemble
from pll_jax.errors import InputError
from pll_jax.files import PathLike
from pll_jax.model import Model
from pll_jax.model_file import MODEL_FILE, damaged, read_model_file


def load_model(path: PathLike) -> Model:
    """Loads the model of a finished run from the run's folder, or a file from `Model.save`."""
    with opened(path) as (model, _, _):
        return model


@contextmanager
def opened(path: PathLike) -> Iterator[tuple[Model, dict[str, Any], dict[str, Any]]]:
    """The model, with its file's description and arrays. A part that they lack means damage."""
    path = Path(path).expanduser()
    if path.is_dir():
        if not (path / MODEL_FILE).exists():
            raise InputError(
                f"{path} holds no {MODEL_FILE}. If its run is unfinished, start it again; if it "
                "has several seeds, give one seed's folder."
            )
        path /= MODEL_FILE
    description, arrays = read_model_file(path)
    try:
        kind = Ensemble if "members" in description else Model
        yield kind._restore(description, arrays), description, arrays
    except (KeyError, TypeError) as error:
        raise damaged(path) from error
