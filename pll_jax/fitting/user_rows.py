"""A user's own rows, made ready for the fit. The estimator and the commands share this."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from pll_jax._base.errors import InputError, name_rows
from pll_jax.data.dataset import Dataset, candidates_of
from pll_jax.fitting.options import Options
from pll_jax.methods.registry import lookup

if TYPE_CHECKING:
    from pll_jax.features.inputs import Inputs

USUAL_FOLDS = 5


def options_for(inputs: "Inputs | None", options: Options) -> Options:
    """``auto`` has trials of its own for the features of an encoder."""
    if not (inputs and inputs.encoders and hasattr(lookup(options.method).config, "embeddings")):
        return options
    return options.with_settings({"embeddings": True, **(options.settings or {})})


def with_plain_labels(dataset: Dataset, options: Options) -> Dataset:
    """A method that needs true labels takes them from the sets, which must leave no doubt."""
    mask, method = candidates_of(dataset), lookup(options.method)
    if not method.uses_true_labels:
        return dataset
    if rows := np.flatnonzero(mask.sum(axis=1) > 1).tolist():
        raise InputError(f"{method.name} needs one label a row, unlike {name_rows(rows)}.")
    return dataclasses.replace(dataset, labels=mask.argmax(axis=1))
