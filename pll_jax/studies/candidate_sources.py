"""Turns fully labelled data into partial-label tasks."""

import dataclasses
import numbers
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax._base.errors import InputError, require_choice
from pll_jax._base.files import read_array, write_array
from pll_jax._base.identity import digest
from pll_jax._base.validation import as_candidates
from pll_jax.data import candidates as generators
from pll_jax.data.dataset import Dataset, labels_of
from pll_jax.features.scaling import are_pixels
from pll_jax.studies.reference_network import reference_logits
from pll_jax.training import hosts

# The parameters of each generator, with their defaults.
GENERATORS: dict[str, dict[str, Any]] = {
    "temperature": {"tau": 16.0},
    "valen": {},
    "uniform": {"q": 0.3},
    "controlled": {"p": 1.0, "r": 1, "epsilon": None, "partners": None},
}
GENERATOR_OF = {name: owner for owner, parameters in GENERATORS.items() for name in parameters}


@dataclasses.dataclass(frozen=True, eq=False)
class CandidateSource:
    """Where a cell's candidate sets come from: a generator, or a given mask."""

    settings: dict[str, Any]
    mask: np.ndarray | None = None

    @classmethod
    def generated(cls, generator: str, **parameters: Any) -> "CandidateSource":
        """``"temperature"``, ``"valen"``, ``"uniform"`` or ``"controlled"``."""
        require_choice("generator", generator, GENERATORS)
        if foreign := sorted(parameters.keys() - GENERATORS[generator].keys()):
            raise InputError(f"The {generator} generator takes no {foreign[0]}.")
        for name, value in parameters.items():  # 16 and 16.0 are one cell.
            if isinstance(value, numbers.Real) and not isinstance(value, bool):
                is_count = name == "r" and float(value).is_integer()
                parameters[name] = int(float(value)) if is_count else float(value)
        parameters = GENERATORS[generator] | parameters
        generators.require_parameters(**parameters)
        return cls({"generator": generator, **parameters})

    @classmethod
    def given(cls, mask: np.ndarray) -> "CandidateSource":
        """The same mask for every seed."""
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


def source_for(
    dataset: Dataset, parameters: Mapping[str, Any], usual: str | None = None
) -> CandidateSource | None:
    """The generator that is named, outright or by one of its parameters; else the data's own sets.

    Fully labelled data gets the `usual` generator, or that of the paper on its kind.
    """
    given = dict(parameters)
    name = given.pop("generator", None) or next((GENERATOR_OF[name] for name in given), None)
    if not name and dataset.candidates is None:
        name = usual or ("temperature" if are_pixels(dataset.features) else "controlled")
    return CandidateSource.generated(name, **given) if name else None


def stored_mask(path: Path, dataset: Dataset, draw: Callable[[], np.ndarray]) -> np.ndarray:
    """`draw`, unless `path` has the mask: on another device, reference logits could differ."""
    if not path.exists():
        write_array(path, hosts.leaders_array(draw()))
    return read_mask(path, dataset)


def read_mask(path: Path, dataset: Dataset) -> np.ndarray:
    mask = read_array(path)
    try:
        return as_candidates(mask, len(dataset), dataset.num_classes)
    except InputError as error:
        raise InputError(f"{path} does not fit {dataset.name}: {error}") from error
