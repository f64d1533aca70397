"""From what a user asks of a study to the options of its cells."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pll_jax._base.errors import InputError, require_choice
from pll_jax.data.dataset import Dataset
from pll_jax.fitting.options import Options
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.methods.registry import Point, configure, grid_points, lookup
from pll_jax.studies.cells import Cell, facts_of

_LARGEST_FACTOR = 4.0
_MOST_POINTS, _MOST_TRIALS = 10_000, 1000


def by_name(methods: Sequence[MethodLike] | Mapping[str, MethodLike]) -> dict[str, MethodLike]:
    if isinstance(methods, MethodLike) or not methods:
        raise InputError(f"methods must be a list of one or more names, not {methods!r}.")
    if isinstance(methods, Mapping):
        return {str(name): method for name, method in methods.items()}
    named = {lookup(method).name: method for method in methods}
    if len(named) < len(set(methods)):
        raise InputError("Two of the methods have the same name. Rename one.")
    return named


def points_of(sweep: Mapping[str, Sequence[Any]], fixed: Iterable[str] = ()) -> list[Point]:
    """Every combination of the values. The `fixed` names have a value already."""
    for name, values in sweep.items():
        if name in ("seed", "seeds", "method", "methods"):
            raise InputError(f"Do not sweep {name}. List the {name.rstrip('s')}s themselves.")
        if name in fixed:
            raise InputError(f"{name} is swept, so give it nowhere else.")
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise InputError(f"The sweep of {name} needs a list of values, not {values!r}.")
        if len(set(map(str, values))) < len(values):
            raise InputError(f"The sweep of {name} has a value twice.")
    if (count := math.prod(map(len, sweep.values()))) > _MOST_POINTS:
        raise InputError(f"The sweep has {count:,} points, and the limit is {_MOST_POINTS:,}.")
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]


def settings_by_method(
    methods: Mapping[str, MethodLike], changes: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """``FIELD`` goes to all that have it, and ``NAME.FIELD`` to that label or that method.

    The more specific change wins.
    """
    names = {label: lookup(method).name for label, method in methods.items()}
    fields = {label: vars(configure(method, None)) for label, method in methods.items()}
    settings: dict[str, dict[str, Any]] = {label: {} for label in methods}
    for target in sorted(changes, key=lambda name: ("." in name, name.rpartition(".")[0] in names)):
        owner, _, field = target.rpartition(".")
        if owner:
            require_choice("method of this run", owner, sorted({*names, *names.values()}))
            labels = [owner] if owner in names else [n for n in names if names[n] == owner]
        else:
            require_choice("setting", field, sorted(set().union(*fields.values())))
            labels = [label for label in methods if field in fields[label]]
        for label in labels:
            settings[label][field] = changes[target]
    for label, method in methods.items():
        configure(method, settings[label])  # A mistake must not wait for the data's download.
    return settings


def cells_for(
    dataset: Dataset,
    options: Mapping[str, Options],
    seeds: Sequence[int],
    *,
    trials: int | None = None,
    **fields: Any,
) -> list[Cell]:
    """A cell for each seed and each of the labelled `options`. `fields` are those of a `Cell`."""
    if not len(seeds):
        raise InputError("seeds must hold at least one seed.")
    pixels = facts_of(dataset).pixels
    cells = [
        Cell(dataset=dataset, options=_with_trials(own, trials, pixels), label=label, **fields)
        for label, own in options.items()
    ]
    return [cell.with_options(seed=seed) for seed in dict.fromkeys(seeds) for cell in cells]


def seed_by_seed(cells: Sequence[Cell]) -> list[Cell]:
    """In this order, a stopped study has whole tables of fewer seeds."""
    seeds = list(dict.fromkeys(cell.options.seed for cell in cells))
    return sorted(cells, key=lambda cell: seeds.index(cell.options.seed))


def usual_folds(dataset: Dataset, folds: int | None) -> int | None:
    """Data without a labelled test split gets ten, unless `folds` says otherwise."""
    return 10 if folds is None and (dataset.test is None or dataset.test.labels is None) else folds


def _with_trials(options: Options, trials: int | None, pixels: bool) -> Options:
    """The method's own grid, cut or filled up to that many points. One point is the defaults.

    A further point moves each continuous setting that is above 0 by a random factor.
    """
    if trials is None:
        return options
    if isinstance(trials, bool) or not isinstance(trials, int) or not 0 < trials <= _MOST_TRIALS:
        raise InputError(f"trials must be a whole number from 1 to 1,000, not {trials!r}.")
    method, settings = options.method, options.settings or {}
    if lookup(method).portfolio:
        return dataclasses.replace(options, budget=trials)
    own = grid_points(method, settings, pixels=pixels, grid=options.grid) if trials > 1 else [{}]
    config, rng = configure(method, settings, pixels=pixels), np.random.default_rng(0)
    traced = [field for field in dataclasses.fields(config) if field.metadata.get("traced")]
    points = own[:trials]
    for at in range(len(points), trials):
        point = dict(own[at % len(own)])
        for field in (field for field in traced if field.name not in settings):
            if value := point.get(field.name, getattr(config, field.name)):
                moved = float(f"{value * _LARGEST_FACTOR ** rng.uniform(-1, 1):.3g}")
                is_allowed = (field.metadata["least"] or 0) <= moved < field.metadata["below"]
                point[field.name] = moved if is_allowed else value
        points.append(point)
    return dataclasses.replace(options, grid=[{n: [v] for n, v in p.items()} for p in points])
