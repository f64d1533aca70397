"""Flax modules. Their layers are named here, because stored models refer to those names."""
