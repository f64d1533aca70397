"""The ``pll-jax`` command. A subcommand's code is imported only when it runs."""

import argparse
import dataclasses
import importlib
from collections.abc import Sequence
from typing import NoReturn

from pll_jax._base import __version__
from pll_jax._base.errors import InputError
from pll_jax.cli import command
from pll_jax.reading.layout import Layout

_FILE = "A CSV, TSV, xlsx, .mat or .npz file, or a folder of images with a table that lists them."
_DESCRIPTION = """\
Learns a classifier from examples that each have a few possible labels, and finds the likely ones.

  pll-jax sample birds.csv
  pll-jax inspect birds.csv
  pll-jax fit birds.csv --output_dir=model
  pll-jax predict model new.csv
  pll-jax evaluate birds.csv --methods=proden,sure,mgpll"""
_USING_JAX = {"fit", "predict", "evaluate"}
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
    with command.reporting(interrupted="Interrupted."):
        arguments = _parser().parse_args(argv)
        if arguments.command in _USING_JAX:
            importlib.import_module("pll_jax.cli.runtime").start()
        importlib.import_module(f"pll_jax.cli.{arguments.command}").run(arguments)


def layout_of(arguments: argparse.Namespace) -> Layout:
    return Layout.of({f.name: getattr(arguments, f.name, None) for f in dataclasses.fields(Layout)})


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
    inspect.add_argument("file", help=_FILE)
    inspect.add_argument("--json", action="store_true", help="Prints the facts as JSON.")
    _add_encoder(inspect)
    _add_layout(inspect)

    fit = add("fit", "Leaves a model, each row's likeliest label and a report.")
    fit.add_argument("file", help=_FILE)
    fit.add_argument("--output_dir", help="The folder for them; by default, one under runs/.")
    fit.add_argument("--method", default="auto", help="auto, the default, or a method's name.")
    fit.add_argument("--folds", type=int, default=5, help="Folds for the out-of-fold labels (5).")
    fit.add_argument(
        "--noise",
        type=_noise,
        metavar="auto|0|RATE",
        help="How often a set lacks the true label. The method auto estimates it; others assume 0.",
    )
    fit.add_argument(
        "--calibrate_on_labels",
        action="store_true",
        help="Lets the rows with a true label calibrate predict --coverage.",
    )
    _add_training(fit)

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
    evaluate.add_argument("file", help=_FILE)
    evaluate.add_argument("--methods", default="auto", help="Names, parted by commas (auto).")
    evaluate.add_argument(
        "--folds", type=int, help="10 by default, or one for each of fewer groups."
    )
    evaluate.add_argument("--output_dir", help="A folder that keeps the results, and resumes.")
    _add_training(evaluate)

    sample = add("sample", "Writes a small file of synthetic birds to try the commands on.")
    sample.add_argument("file", help="The CSV file to write.")
    sample.add_argument("--rows", type=int, default=300, help="How many birds (300).")
    sample.add_argument("--seed", type=int, default=0, help="Another seed gives other birds.")
    return parser


def _add_training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--budget", type=int, help="The most settings to try (6; auto: 12).")
    parser.add_argument("--seed", type=int, default=0, help="Draws the folds and the weights.")
    parser.add_argument("--epochs", type=int, help="Passes over the data, for a named method.")
    parser.add_argument(
        "--set", action="append", default=[], metavar="METHOD.FIELD=VALUE", help="Fixes a setting."
    )
    parser.add_argument("--devices", type=int, help="The most devices to use; all by default.")
    _add_encoder(parser)
    _add_layout(parser)


def _add_encoder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoder",
        metavar="auto|none|NAME|FOLDER",
        help="The pretrained model for photos and free text. By default, the method auto has one.",
    )


def _noise(text: str) -> str | float:
    try:
        return text if text == "auto" else float(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is neither auto nor a rate like 0.1") from error


def _add_layout(parser: argparse.ArgumentParser, without: set[str] | None = None) -> None:
    group = parser.add_argument_group("reading the file (detected, unless you say)")
    for field in dataclasses.fields(Layout):
        if field.name not in (without or ()):
            kind, text = field.metadata["kind"], field.metadata["help"]
            if kind is bool:
                group.add_argument(f"--{field.name}", action="store_true", help=text)
            else:
                value = "A,B" if field.default == () else "N" if kind is int else "TEXT"
                group.add_argument(f"--{field.name}", type=kind, metavar=value, help=text)
