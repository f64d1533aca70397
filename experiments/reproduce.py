"""Reproduces the papers' tables and figures, with the published figures beside ours.

python -m experiments.reproduce --table=mgpll_3 --data_dir=FOLDER

Each finished cell is stored, so the same command again goes on where it stopped. Several such
commands at once share the work.
"""

from absl import flags

import pll_jax
from pll_jax import cli

FLAGS = flags.FLAGS


def define_flags() -> None:
    cli.define_flags("method")
    flags.DEFINE_list(
        "table",
        "all",
        "leaderboard, causalpll_1, causalpll_ablation, mgpll_1 to mgpll_4, mgpll_departures or "
        "mgpll_likelihood. all: all but the first.",
    )
    flags.DEFINE_bool("quick", False, "A small version, which is not comparable with the papers.")
    flags.DEFINE_list("datasets", [], "Runs only the cells of these data sets.")
    flags.DEFINE_list("methods", [], "Runs only the cells of these methods.")
    flags.DEFINE_bool("report_only", False, "Runs nothing; writes the report from stored cells.")


def main() -> None:
    tables = pll_jax.reproduce(
        FLAGS.table,
        quick=FLAGS.quick,
        seed=FLAGS.seed,
        seeds=FLAGS.seeds and cli.seeds(),
        settings=cli.settings(),
        sweep=cli.sweep(),
        datasets=FLAGS.datasets,
        methods=FLAGS.methods,
        stand_ins=cli.stand_ins("causalpll", "mgpll"),
        report_only=FLAGS.report_only,
        data_dir=FLAGS.data_dir,
        output_dir=FLAGS.output_dir,
        devices=FLAGS.devices,
    )
    print(tables)


if __name__ == "__main__":
    define_flags()
    cli.run_script(main)
