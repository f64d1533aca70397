"""Data sets, and generators of candidate sets."""

from pll_jax.data.candidates import (
    controlled_candidates,
    temperature_candidates,
    uniform_candidates,
    valen_candidates,
)
from pll_jax.data.sources.factors import factor_data

__all__ = [
    "controlled_candidates",
    "factor_data",
    "temperature_candidates",
    "uniform_candidates",
    "valen_candidates",
]
