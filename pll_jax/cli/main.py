"""The ``pll-jax`` command. A subcommand's code is imported only when it runs."""

import argparse
import atexit
import gc
import importlib
import runpy
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NoReturn

from pll_jax._base import __version__
from pll_jax._base.errors import InputError
from pll_jax.cli import command
from pll_jax.cli.flags import FLAGS, LAYOUT, REPEATED

_FILE = (
    "A table (CSV, a workbook, Parquet or JSON), a .mat or .npz file, or a folder of images with a "
    "table that lists them. Several tables of one form are read as one."
)
_DESCRIPTION = """\
Learns a classifier from examples that each have a few possible labels, and finds the likely ones.

  pll-jax sample birds.csv
  pll-jax inspect birds.csv
  pll-jax fit birds.csv --output_dir=model
  pll-jax review model
  pll-jax predict model new.csv
  pll-jax evaluate birds.csv --methods=proden,sure,mgpll"""
_SCRIPTS = {
    "causalpll": "Trains CausalPLL on a data set, and draws its latents.",
    "mgpll": "Cross-validates MGPLL.",
    "compare": "Compares methods on one data set.",
    "reproduce": "Rebuilds the papers' tables.",
    "identifiability": "Measures how well the VAEs recover known factors.",
}
_USING_JAX = {"fit", "predict", "evaluate"}
_TRAINING = ("output_dir", "budget", "noise", "seed", "epochs", "set", "devices", "encoder")
# The options that predict lacks, since the model has settled them.
_SETTLED_BY_FIT = {
    "label_column",
    "group_column",
    "ignore_columns",
    "categorical_columns",
    "image_size",
    "text_columns",
    "corrections",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] in _SCRIPTS:
        # By its path, since a folder of the user's may hide the package experiments.
        sys.argv = ["", *argv[1:]]
        runpy.run_path(
            str(Path(__file__).parents[2] / "experiments" / f"{argv[0]}.py"), run_name="__main__"
        )
    # Or Python would take most of a second to free the libraries' objects. Our files are closed.
    atexit.register(gc.freeze)
    with command.reporting(["pll-jax", *argv], interrupted="Interrupted."):
        arguments = _parser().parse_args(argv)
        if arguments.command in _USING_JAX:
            importlib.import_module("pll_jax.cli.runtime").start()
        importlib.import_module(f"pll_jax.cli.{arguments.command}").run(arguments)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="pll-jax",
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, text: str) -> argparse.ArgumentParser:
        # An abbreviated flag would stop working when a later release adds one like it.
        return commands.add_parser(name, help=text, description=text, allow_abbrev=False)

    inspect = add("inspect", "Shows how a file is read, and what its candidate sets are like.")
    inspect.add_argument("file", nargs="+", help=_FILE)
    inspect.add_argument("--json", action="store_true", help="Prints the facts as JSON.")
    _add_flags(inspect, "encoder")
    _add_layout(inspect)

    fit = add("fit", "Leaves a model, each row's likeliest label and a report.")
    fit.add_argument("file", nargs="+", help=_FILE)
    fit.add_argument("--method", default="auto", help="auto, the default, or a method's name.")
    fit.add_argument("--folds", type=int, help="Folds for the out-of-fold labels (5).")
    fit.add_argument(
        "--calibrate_on_labels",
        action="store_true",
        help="Lets the rows with a true label calibrate predict --coverage.",
    )
    _add_flags(fit, *_TRAINING)
    _add_layout(fit)

    review = add("review", "Draws rows of a fit for you to label, as a page and a table.")
    review.add_argument("model", help="The output folder of pll-jax fit.")
    review.add_argument(
        "--audit", type=int, default=100, help="Random rows, which measure the labels (100)."
    )
    review.add_argument("--doubtful", type=int, default=50, help="The least sure rows (50).")
    review.add_argument("--seed", type=int, default=0, help="Another seed draws other rows.")

    predict = add("predict", "Writes the likeliest label of new rows, as CSV.")
    predict.add_argument("model", help="The output folder of pll-jax fit, or a model file.")
    predict.add_argument("file", help="The new rows, or a folder of images.")
    predict.add_argument("--output", help="A new file to write, in place of standard output.")
    predict.add_argument("--probabilities", action="store_true", help="Adds a column a class.")
    predict.add_argument(
        "--use_candidates", action="store_true", help="Chooses among each row's own candidates."
    )
    predict.add_argument(
        "--coverage", type=float, help="Adds sets that hold the truth this often, such as 0.9."
    )
    _add_layout(predict, without=_SETTLED_BY_FIT)

    evaluate = add("evaluate", "Cross-validates methods on a file.")
    evaluate.add_argument("file", nargs="+", help=_FILE)
    _add_flags(evaluate, "methods", "folds", "search_folds", *_TRAINING)
    evaluate.set_defaults(methods="auto")
    _add_layout(evaluate)

    sample = add("sample", "Writes a small file of synthetic birds to try the commands on.")
    sample.add_argument("file", help="The CSV file to write.")
    sample.add_argument("--rows", type=int, default=300, help="How many birds (300).")
    sample.add_argument("--seed", type=int, default=0, help="Another seed gives other birds.")
    for name, text in _SCRIPTS.items():
        add(name, f"{text} It is python -m experiments.{name}.")
    return parser


def _add_flags(parser: Any, *names: str) -> None:
    for name in names:
        kind, text, default = FLAGS[name]
        if kind is bool:
            parser.add_argument(f"--{name}", action="store_true", help=text)
        else:
            action = "append" if kind is REPEATED else "store"
            kind, value = (int, "N") if kind is int else (str, "TEXT")
            parser.add_argument(
                f"--{name}", action=action, type=kind, default=default, metavar=value, help=text
            )


def _add_layout(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    group = parser.add_argument_group("reading the file (detected, unless you say)")
    _add_flags(group, *(name for name in LAYOUT if name not in without))
