"""``pll-jax review``."""

import argparse

from pll_jax.workflows.review import review


def run(arguments: argparse.Namespace) -> None:
    review(arguments.model, audit=arguments.audit, doubtful=arguments.doubtful, seed=arguments.seed)
