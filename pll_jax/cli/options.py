"""From the values of flags to each method's `Options`."""

from collections.abc import Mapping
from typing import Any

from pll_jax.cli.flags import parse_value, settings_in
from pll_jax.fitting.options import Options
from pll_jax.fitting.search import DEFAULT_CRITERION
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.studies.planning import settings_by_method
from pll_jax.training.parallel import available_devices


def options_in(values: Mapping[str, Any], methods: Mapping[str, MethodLike]) -> dict[str, Options]:
    """By the methods' labels. A flag that the command lacks has its default."""
    available_devices(values["devices"])
    return {
        label: Options(
            method=methods[label],
            settings=settings,
            grid=None,
            criterion=values.get("criterion") or DEFAULT_CRITERION,
            budget=values.get("budget"),
            folds=values.get("search_folds"),
            noise=parse_value(values["noise"]) if values.get("noise") else None,
            seed=values["seed"],
            devices=values["devices"],
        )
        for label, settings in settings_by_method(methods, settings_in(values)).items()
    }
