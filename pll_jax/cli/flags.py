"""Every flag that the commands share, once: for the ``pll-jax`` command and for the scripts."""

import ast
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pll_jax._base.errors import InputError
from pll_jax.reading.layout import Layout

_WORDS = {"true": True, "false": False, "none": None, "": ()}


class Flag(NamedTuple):
    kind: Any  # str, int, float, bool, list (parted by commas), REPEATED or a tuple of choices.
    help: str
    default: Any = None


REPEATED = "repeated"
LAYOUT = {
    field.name: Flag(field.metadata["kind"], field.metadata["help"])
    for field in dataclasses.fields(Layout)
}
FLAGS = LAYOUT | {
    "output_dir": Flag(str, "The folder for the results. The same command again resumes there."),
    "seed": Flag(int, "Draws the folds, the weights and any candidates.", 0),
    "epochs": Flag(int, "Passes over the data; by default, chosen by its size."),
    "set": Flag(REPEATED, "METHOD.FIELD=VALUE changes any setting.", []),
    "devices": Flag(int, "The most devices to use; all by default."),
    "encoder": Flag(str, "auto, none, a name or a folder: a pretrained model for photos and text."),
    "methods": Flag(list, "The methods, parted by commas. NAME=METHOD names one anew."),
    "method": Flag(str, "The method of --module to train, if it has several."),
    "folds": Flag(int, "Folds of the cross-validation."),
    "search_folds": Flag(int, "Folds of the search inside each fit (5)."),
    "budget": Flag(int, "The most settings to try. The best few models are added up."),
    "noise": Flag(str, "How often a set lacks the true label: auto, 0 or a rate such as 0.1."),
    "data_dir": Flag(str, "The folder with the data's files, or one above it."),
    "seeds": Flag(str, "Several runs: a list (0,1,2), or a count that starts at --seed."),
    "backbone": Flag(str, "Of the deep methods: mlp, bn_mlp, conv or resnet."),
    "sweep": Flag(REPEATED, "NAME=A,B: a flag or a setting takes each value.", []),
    "curves": Flag(bool, "Scores the model after each epoch, in epochs.csv.", False),
    "trials": Flag(int, "Every method tries this many settings. 1: no search."),
    "module": Flag(REPEATED, "A Python file or module with methods of your own.", []),
    "criterion": Flag(
        ("covering_rate", "approximated_accuracy", "calibrated_loss", "training_loss"),
        "What chooses among the settings of a grid.",
    ),
    "preset": Flag(
        ("best", "conv", "full"),
        "best: the most accurate recipe, tandem with conv's network on images and auto on tables. "
        "conv: four convolutions, which a CPU trains in under an hour. "
        "full: ResNet-18, strong augmentation and hundreds of epochs, for a GPU.",
    ),
    "dataset": Flag(str, "A data set's name, tfds:NAME, or a file."),
    "candidates": Flag(str, "A saved mask (.npy) to use as the candidate sets."),
    "generator": Flag(str, "Draws candidate sets: temperature, valen, uniform or controlled."),
    "tau": Flag(float, "Temperature generator: the temperature (16 by default)."),
    "q": Flag(float, "Uniform generator: each wrong label's probability (0.3 by default)."),
    "p": Flag(float, "Controlled generator: the share of ambiguous rows (1 by default)."),
    "r": Flag(int, "Controlled generator: wrong labels in such a row (1 by default)."),
    "epsilon": Flag(float, "Controlled generator: the probability of the class's partner."),
    "partners": Flag(str, "Controlled generator: each class's partner, such as 1,2,0."),
    "coordinator": Flag(str, "Several hosts: HOST:PORT of process 0, or auto."),
    "num_processes": Flag(int, "Several hosts: how many processes there are."),
    "process_id": Flag(int, "Several hosts: this one's number, from 0."),
}
# How a script's --help groups them. The script's own flags follow the common ones.
GROUPS = {
    "Common flags": (
        *("dataset", "data_dir", "output_dir", "methods", "tau", "preset", "epochs", "seed"),
        *("seeds", "set"),
    ),
    "Candidate sets": ("generator", "q", "p", "r", "epsilon", "partners", "candidates"),
    "Networks and your own methods": ("backbone", "encoder", "module", "method"),
    "Searches and studies": (
        *("sweep", "folds", "trials", "budget", "search_folds", "criterion", "noise", "curves"),
    ),
    "Reading your own file": tuple(LAYOUT),
    "Devices and hosts": ("devices", "coordinator", "num_processes", "process_id"),
}


def layout_in(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values.get(name) for name in LAYOUT}


def settings_in(values: Mapping[str, Any]) -> dict[str, Any]:
    """What --set, --epochs and --backbone ask for, by ``FIELD`` or ``METHOD.FIELD``."""
    changes = {
        name: values[name] for name in ("epochs", "backbone") if values.get(name) is not None
    }
    for assignment in values["set"]:
        target, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set={assignment} must have the form --set=METHOD.FIELD=VALUE.")
        changes[target.strip()] = parse_value(text.strip())
    return changes


def methods_in(listed: Sequence[str]) -> dict[str, str]:
    """By the names that the user gave them."""
    pairs = {
        (item.partition("=")[0].strip(), item.rpartition("=")[2].strip()): 0 for item in listed
    }
    if len(named := dict(pairs.keys())) < len(pairs) or "" in named:
        raise InputError("In --methods, give each method a name of its own, as in wide=proden.")
    return named


def parse_value(text: str) -> Any:
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text
