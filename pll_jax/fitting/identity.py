"""The identity of a run: all that decides its result, and nothing else, so no paths or devices."""

from collections.abc import Callable, Mapping
from typing import Any

from pll_jax._base.identity import Identity, digest
from pll_jax.features.task import Task
from pll_jax.fitting.options import Plan
from pll_jax.labels import Annotations
from pll_jax.methods.registry import lookup, program_digest, revision_of
from pll_jax.training.config import changed, identifying, static_part

_VOTE_MODEL_REVISION = 2  # Raise it when ensembles weigh the same votes otherwise.


def run_identity(
    plan: Plan,
    task: Task | None,
    *,
    data: Mapping[str, Any],
    annotations: Annotations | None = None,
    test_folds: int | None = None,
    program_of: Callable[..., str | None] = program_digest,
) -> Identity:
    """`data` has the digests of the rows. Without a `task`, the method must be a built-in one.

    Stored folders and cells hold these keys, so a new one may appear only where it has an effect.
    """
    options, portfolio = plan.options, plan.portfolio
    revision = revision_of(options.method, plan.config, pixels=plan.pixels)
    identity = {"method": plan.name, "revision": revision, "seed": options.seed, **data}
    configs = [plan.final_config(point) for point in plan.grid]
    if test_folds or plan.grid != [{}]:
        identity |= {"folds": test_folds, "grid": plan.grid, "criterion": options.criterion}
    if portfolio:
        configs = [changed(plan.config, settings) for _, settings in portfolio.steps]
        identity["trials"] = digest(list(map(identifying, configs)))
        identity["search_folds"] = portfolio.folds
        identity |= {"noise": portfolio.noise} if portfolio.noise else {}
    if annotations and len(annotations.rows) and (portfolio or lookup(options.method).portfolio):
        identity["vote_model_revision"] = _VOTE_MODEL_REVISION
    shapes = dict.fromkeys(map(static_part, configs)) if task else {}
    if any(programs := [program_of(options.method, config, task) for config in shapes]):
        identity["program"] = digest(programs)
    return identity | {"config": identifying(plan.final_config({}))}
