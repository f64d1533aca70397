"""What makes a method known to the library."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pll_jax._base.errors import InputError
from pll_jax.features.task import Task
from pll_jax.labels.label_noise import Noise
from pll_jax.training.config import BaseConfig, Config, Grid
from pll_jax.training.learner import Learner

Builder = Callable[[Any, Task], Learner]


def always(_: Any) -> bool:  # Unlike a lambda, it can be pickled.
    return True


def never(_: Any) -> bool:
    return False


@dataclasses.dataclass(frozen=True, eq=False)
class MethodDefinition:
    """A method, built in or your own. It goes wherever a name does, into worker processes too.

    Attributes:
        name: What tables and stored files call it. It may not be a built-in method's name.
        build: Makes a `Method` or a `Solver` from the config and a `Task`. In the config that it
            gets, traced fields are None: the functions read them from ``hyper``.
        config: The default settings: a `Config`, for a solver a `BaseConfig`, or an instance of a
            subclass.
        grid: The settings that a search chooses among by default; see `cross_validate`.
        on_images: Changes to the defaults where the data is images. They come without a grid.
        variants: Other defaults and another grid, for when a ``(setting, value)`` is given.
        full_recipe: The settings that ``--preset=full`` changes.
        conv_recipe: Those that ``--preset=conv`` changes.
        base: The built-in method whose place it can take in the papers' experiments.
        uses_true_labels: Whether it gets each row's true label as its only candidate.
        uses_unlabelled: Whether ``auto`` gives it the unlabelled rows too.
        keeps_rows: Says from the config whether a model holds training rows, or near copies.
        portfolio: For an ensemble, in the place of `build`: its trials, from the config and from
            whether the data is images.
        revision: Raise it to train anew although the code is the same, as when a file that it reads
            has changed. A built-in method raises it whenever its results change.
    """

    name: str
    build: Builder | None
    _: dataclasses.KW_ONLY
    config: BaseConfig = dataclasses.field(default_factory=Config)
    grid: Grid = ()
    on_images: Mapping[str, Any] | None = None
    variants: Mapping[tuple[str, str], tuple[BaseConfig, Grid]] | None = None
    full_recipe: Mapping[str, Any] | None = None
    conv_recipe: Mapping[str, Any] | None = None
    base: str | None = None
    uses_true_labels: bool = False
    uses_unlabelled: bool = False
    keeps_rows: Callable[[Any], bool] = never
    portfolio: "Callable[[Any, bool], Portfolio] | None" = None
    revision: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.config, BaseConfig):
            raise InputError(f"config must be an instance, such as Config(), not {self.config!r}.")


MethodLike = str | MethodDefinition
# A method to try, and changes to the best settings that it has had so far.
Step = tuple[MethodLike, Mapping[str, Any]]

_BEFORE_UNLABELLED = 6  # Trials that find good settings on the labelled rows alone.


class Portfolio(NamedTuple):
    """The trials of an ensemble. They are scored on `folds`, and the best few are added up."""

    steps: Sequence[Step]
    folds: int = 5
    skips_unlabelled: bool = False  # If so, only methods that can use such rows get them.
    noise: Noise = 0.0  # How often a candidate set lacks the true label.
    for_votes: Sequence[Step] = ()  # In the place of `steps`, where annotators have voted.
    for_unlabelled: Sequence[Step] = ()  # Among them, where some rows are unlabelled.
    budget: int | None = None

    @property
    def all_steps(self) -> list[Step]:
        return [*self.steps, *self.for_votes, *self.for_unlabelled]

    def steps_for(self, *, votes: bool, unlabelled: bool) -> list[Step]:
        first = self.for_votes if votes and self.for_votes else self.steps
        added = self.for_unlabelled if unlabelled else ()
        return [*first[:_BEFORE_UNLABELLED], *added, *first[_BEFORE_UNLABELLED:]][: self.budget]
