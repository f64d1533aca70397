"""Data sets, and generators of candidate sets."""

from pll_jax.data.candidates import (
    controlled_candidates,
    temperature_candidates,
    uniform_candidates,
    valen_candidates,
)

__all__ = [
    "controlled_candidates",
    "temperature_candidates",
    "uniform_candidates",
    "valen_candidates",
]
