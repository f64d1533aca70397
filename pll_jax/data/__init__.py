"""Data sets, and generators of candidate sets."""

from pll_jax.data.candidates import temperature_candidates, uniform_candidates, valen_candidates

__all__ = ["temperature_candidates", "uniform_candidates", "valen_candidates"]
