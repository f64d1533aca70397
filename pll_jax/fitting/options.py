"""What a user asks of a fit, and what that means for one kind of data."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from pll_jax._base.errors import InputError, require_choice
from pll_jax._base.validation import as_seed
from pll_jax.fitting.search import CRITERIA, DEFAULT_CRITERION, TRAINING_LOSS
from pll_jax.labels.label_noise import Noise
from pll_jax.methods._shared.definition import MethodLike, Portfolio
from pll_jax.methods.registry import Point, configure, grid_points, lookup
from pll_jax.models.model import Model
from pll_jax.training.config import BaseConfig, Grid, changed


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Epoch:
    """What an ``on_epoch`` callback gets. It is a copy, so the callback cannot steer training.

    Attributes:
        number: The epoch that has just ended, counted from 1.
        model: The model as it then is. Its ``history`` has the logged terms so far.
        fold: In a cross-validation, the fold that the model will be tested on; else 0.
        run: In a study, a name for the cell that can serve as a folder's.
    """

    number: int
    model: Model
    fold: int = 0
    run: str = ""


OnEpoch = Callable[[Epoch], object]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """How to fit a model. Every call and command that trains one puts its arguments in this record.

    With a `budget`, `folds` or `noise`, the grid is searched as ``auto`` searches: in folds, by
    the likelihood of the held-out labels, and the best few models are added up and calibrated.

    Attributes:
        method: A registered name, such as ``"causalpll"``, or a `MethodDefinition`.
        settings: Changes to the method's defaults, such as ``{"epochs": 10}``. ``"backbone"`` may
            be a Flax module, and ``"optimizer"`` an optax optimiser.
        grid: The settings to choose among: lists of values by name, tried in every combination, or
            a list of such tables. None means the method's own. By default nothing is chosen.
        criterion: What chooses: ``"calibrated_loss"``, ``"covering_rate"`` or
            ``"approximated_accuracy"`` on a fifth of the training rows, or ``"training_loss"``.
        budget: The most points of the grid to try. The grid is then the method's own by default.
        folds: The folds that give each training row a score from models that did not see it.
        noise: How often a candidate set lacks the true label, or ``"auto"`` to estimate that. By
            default, the method ``auto`` estimates it, and the others take it to be 0.
        final_settings: Changes to the final model but not to the search, as in an ablation.
        seed: Draws the first weights, the batches and all noise.
        devices: The most devices to use, over all hosts; all by default.
        progress: Whether to show progress on standard error.
        on_epoch: Is called with an `Epoch` after each epoch of the final model. Solvers and
            ensembles have none.
    """

    method: MethodLike = "auto"
    settings: Mapping[str, Any] | None = None
    grid: Grid | None = ()
    criterion: str = DEFAULT_CRITERION
    budget: int | None = None
    folds: int | None = None
    noise: Noise | None = None
    final_settings: Mapping[str, Any] | None = None
    seed: int = 0
    devices: int | None = None
    progress: bool = True
    on_epoch: OnEpoch | None = None

    def __post_init__(self) -> None:
        require_choice("criterion", self.criterion, CRITERIA)
        object.__setattr__(self, "seed", as_seed(self.seed))

    def with_settings(self, changes: Mapping[str, Any]) -> "Options":
        return dataclasses.replace(self, settings={**(self.settings or {}), **changes})


class Plan:
    """The options as configs. Making it checks them, before any work is done."""

    def __init__(self, options: Options, *, pixels: bool) -> None:
        method, definition = options.method, lookup(options.method)
        settings, budget = dict(options.settings or {}), options.budget
        limits = {"budget": budget, "folds": options.folds, "noise": options.noise}
        limits = {name: value for name, value in limits.items() if value is not None}
        if definition.portfolio:  # It has such settings of its own.
            settings |= {name: limits[name] for name in limits if hasattr(definition.config, name)}
        grid = None if budget and options.grid == () else options.grid
        self.options, self.name, self.pixels = options, definition.name, pixels
        self.config = configure(method, settings, pixels=pixels)
        self.grid = grid_points(method, settings, pixels=pixels, grid=grid)  # The best is kept.
        self.portfolio: Portfolio | None = None  # In the grid's place: the best few are added up.
        if limits and not definition.portfolio:
            checked: Any = configure("auto", limits)
            steps = [(method, point | settings) for point in self.grid[:budget]]
            noise = checked.noise if options.noise else 0.0
            self.portfolio, self.grid = Portfolio(steps, checked.folds, noise=noise), [{}]
        if options.final_settings and (limits or definition.portfolio):
            raise InputError("final_settings is for one final model, not for an ensemble.")
        has_epochs = hasattr(self.config, "epochs")
        if options.criterion == TRAINING_LOSS and self.grid[1:] and not has_epochs:
            raise InputError(f"{self.name} logs no loss to select by. Choose another criterion.")

    def final_config(self, point: Point) -> BaseConfig:
        return changed(self.config, {**point, **(self.options.final_settings or {})})

    def count_trials(self) -> int:
        """The search budget: how many settings are tried."""
        list_trials = lookup(self.options.method).portfolio
        portfolio = list_trials(self.config, self.pixels) if list_trials else self.portfolio
        return len(portfolio.steps_for(votes=False, unlabelled=False) if portfolio else self.grid)
