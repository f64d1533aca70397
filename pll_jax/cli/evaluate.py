"""``pll-jax evaluate``. Each fold does what ``pll-jax fit`` does."""

import argparse

from pll_jax._base.errors import InputError
from pll_jax.cli.fit import read_data
from pll_jax.cli.flags import methods_in
from pll_jax.cli.options import options_in
from pll_jax.report.comparison import criteria_table
from pll_jax.report.formats import to_text
from pll_jax.workflows.compare import evaluate


def run(arguments: argparse.Namespace) -> None:
    methods = methods_in(arguments.methods.split(","))
    options, data = options_in(vars(arguments), methods), read_data(arguments, methods.values())
    result = evaluate(data, options, arguments.folds, arguments.output_dir)
    print(result)
    if all("error" in metrics for metrics in result.metrics["methods"].values()):
        raise InputError("Every method failed.")
    print(f"\n{to_text(criteria_table(result.metrics))}")
