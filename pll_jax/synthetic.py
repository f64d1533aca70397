"""Turns fully labelled data into partial-label tasks."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax.data import candidates as generators
from pll_jax.data.dataset import Dataset, labels_of
from pll_jax.data.validation import as_candidates
from pll_jax.errors import InputError, require_choice
from pll_jax.files import cache_dir, digest, read_array, write_array
from pll_jax.fitting import fit_together, supervision
from pll_jax.methods.registry import configure
from pll_jax.training.members import Job

# The scale of this network's logits sets the difficulty of a task, so it must never change.
_REFERENCE = {
    "hidden": (500, 500),
    "learning_rate": 1e-3,
    "batch_size": 256,
    "epochs": 30,
    "scaling": "standard",
}

# The parameters of each generator, with their defaults.
GENERATORS: dict[str, dict[str, Any]] = {
    "temperature": {"tau": 16.0},
    "valen": {},
    "uniform": {"q": 0.3},
    "controlled": {"p": 1.0, "r": 1, "epsilon": None, "partners": None},
}

_log = logging.getLogger(__name__)


def reference_logits(dataset: Dataset, *, progress: bool = True) -> np.ndarray:
    """The logits ``[n, C]`` of the reference network, trained on the data's true labels.

    The network is fixed: two hidden layers of 500 with leaky ReLU, LeCun-normal weights, Adam at
    1e-3, batch 256, 30 epochs, no regularisation, seed 0. The result is cached on disk.
    """
    truth = supervision(dataset, "supervised")
    path = cache_dir() / "reference" / f"{digest(dataset.features, truth, _REFERENCE)}.npy"
    try:
        return read_array(path)
    except (InputError, OSError):
        pass  # Absent or damaged: train it.
    config = configure("supervised", _REFERENCE)
    job = Job(config=config, seed=0, row_ids=np.arange(len(dataset)), candidates=truth)
    title = "reference network" if progress else None
    (network,) = fit_together(dataset, "supervised", [job], devices=1, progress=title)
    logits = network.logits(dataset.features)
    try:
        write_array(path, logits)
    except OSError as error:
        _log.warning("The reference logits were not cached (%s). Set PLL_JAX_CACHE.", error)
    return logits


@dataclasses.dataclass(frozen=True, eq=False)
class CandidateSource:
    """Where an experiment's candidate sets come from: a generator, or a given mask."""

    settings: dict[str, Any]
    mask: np.ndarray | None = None

    @classmethod
    def generated(cls, generator: str, **parameters: Any) -> "CandidateSource":
        require_choice("generator", generator, GENERATORS)
        if foreign := sorted(parameters.keys() - GENERATORS[generator].keys()):
            raise InputError(f"The {generator} generator takes no {foreign[0]}.")
        parameters = GENERATORS[generator] | parameters
        generators.require_parameters(**parameters)
        return cls({"generator": generator, **parameters})

    @classmethod
    def given(cls, mask: np.ndarray) -> "CandidateSource":
        return cls({"mask": digest(mask)}, mask)

    def require_fit(self, dataset: Dataset) -> None:
        """Raises what `draw` would, so that a run fails before it takes a folder."""
        if self.mask is None:
            labels_of(dataset, "to generate candidate sets")
            generators.require_classes(dataset.num_classes, **self.settings)

    def draw(self, dataset: Dataset, seed: int) -> np.ndarray:
        if self.mask is not None:
            return self.mask
        labels = labels_of(dataset, "to generate candidate sets")
        parameters = self.settings | {"seed": seed}
        match parameters.pop("generator"):
            case "temperature":
                logits = reference_logits(dataset)
                return generators.temperature_candidates(logits, labels, **parameters)
            case "valen":
                return generators.valen_candidates(reference_logits(dataset), labels, **parameters)
            case "uniform":
                return generators.uniform_candidates(labels, dataset.num_classes, **parameters)
            case _:
                return generators.controlled_candidates(labels, dataset.num_classes, **parameters)


def read_mask(path: Path, dataset: Dataset) -> np.ndarray:
    mask = read_array(path)
    try:
        return as_candidates(mask, len(dataset), dataset.num_classes)
    except InputError as error:
        raise InputError(f"{path} does not fit {dataset.name}: {error}") from error
