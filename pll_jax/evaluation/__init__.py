"""Scores, and the protocols that produce them."""
