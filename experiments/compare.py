"""Compares methods on one data set, with shared candidate sets and folds, and paired t-tests.

python -m experiments.compare --dataset=lost --methods=mgpll,sure,plknn --data_dir=FOLDER
python -m experiments.compare --dataset=digits --methods=proden,cc --sweep=tau=16,64 --seeds=0,1

Data with a test split is scored on that, and other data in ten folds, unless --folds is given.
The same command again resumes the run, and tries again the methods that failed. With more seeds,
methods or values, it trains only what is new.
"""

from __future__ import annotations

from absl import flags

import pll_jax
from pll_jax import cli, report

FLAGS = flags.FLAGS


def list_cells() -> list[pll_jax.Cell]:
    if FLAGS.grid == "none" and FLAGS.trials:
        raise pll_jax.InputError("--trials sets the search, so drop --grid=none.")
    methods = [] if FLAGS.preset == "best" and not FLAGS["methods"].present else FLAGS.methods
    return cli.cells(methods, grid={} if FLAGS.grid == "none" else None)


if __name__ == "__main__":
    cli.define_flags(
        *("preset", "curves", "folds", "trials", "budget", "search_folds", "noise"),
        dataset="digits",
        methods="proden,sure,plknn",
        criterion="calibrated_loss",
    )
    flags.DEFINE_enum("grid", "default", ["default", "none"], "none: fixed settings, no search.")
    cli.run_script(lambda: cli.run_experiment(list_cells, report.write_comparison))
