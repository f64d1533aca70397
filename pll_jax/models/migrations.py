"""Reads what earlier releases stored. No other module knows that they existed.

Each function returns, or leaves behind, what the current format would hold.
"""

import json
import logging
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import unflatten_dict

from pll_jax._base.errors import InputError
from pll_jax._base.files import FORMAT_VERSION, read_json, write_json
from pll_jax._base.identity import Identity, cell_name, mask_name
from pll_jax.training.protocol import Carry, State

# Where format 1 kept the cells of a study, the innermost first.
_CELL_FOLDERS = ("methods/*/seed-*", "methods/*", "seed-*", "unfinished/*")
# What its cells.json left out of a generator's parameters.
_GENERATOR_DEFAULTS = {"controlled": {"p": 1.0, "r": 1, "epsilon": None, "partners": None}}

_FIRST_DEFAULTS: dict[str, dict[str, Any]] = {
    "causalpll": {"reconstruction_size": None},
    "dirk": {"same_view": False},
}

_log = logging.getLogger(__name__)


def model(description: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had the reading of files under ``estimator``, and held the training rows' labels."""
    if description["format_version"] > 1:
        return description

    def upgraded(old: dict[str, Any]) -> dict[str, Any]:
        task = {name: old[name] for name in ("input_shape", "pixels")}
        task |= {"allow_missing": old.get("allow_missing", False)}
        estimator = dict(old.get("estimator", {}))
        inputs = {"columns": estimator.pop("columns", None), "source": estimator.pop("source", {})}
        inputs["encoders"] = old.get("encoders", {})
        return old | {
            "task": task | {"num_classes": len(old["class_names"])},
            "inputs": inputs if any(inputs.values()) else None,
            "estimator": estimator,
            "search": old.get("search", {}),
            "members": list(map(upgraded, old.get("members", ()))),
        }

    new, none = upgraded(description), np.zeros((0, len(description["class_names"])))
    annotators = new["search"].pop("annotators", [])
    rows = {"posterior": arrays.get("posterior", none), "logits": none, "annotators": annotators}
    return new | ({"training_rows": rows} if annotators or "posterior" in arrays else {})


def checkpoint(path: Path, wanted: Carry) -> dict[str, Any] | None:
    """The arrays of a checkpoint of format 1, as format 2 has them. None for any other."""
    item = path / "default"
    if not (item / "ocdbt.process_0").exists():
        return None
    import orbax.checkpoint as ocp

    try:
        # In a folder such as ``run[1]``, Orbax found no parts to merge and skipped its last step.
        if not (item / "manifest.ocdbt").exists():
            shutil.copytree(item / "ocdbt.process_0", item, dirs_exist_ok=True)
        arrays = unflatten_dict(ocp.StandardCheckpointHandler().restore(item.resolve()), sep=":")
    except Exception:  # Orbax and its storage layer raise many kinds for a damaged one.
        return None
    if "training_only" in wanted["state"] and "training_only" not in arrays["state"]:
        _split_optimizer(arrays["state"], wanted["state"]["training_only"])
    return arrays


def identity(record: dict[str, Any], wanted: Identity) -> Identity:
    """The identity in a ``run.json``, to be held against the `wanted` one."""
    stored = {name: record[name] for name in record if name not in ("format_version", "files")}
    if record["format_version"] > 1:
        return stored
    if "budget" in stored and wanted:
        raise InputError(
            "An earlier pll-jax made the fit in this output folder. Its model still opens, but to "
            "fit again, choose another folder."
        )
    if "method" in stored:
        stored = {"revision": 1} | stored
    if "seeds" in stored or ("data_digest" in stored and "method" not in stored):
        return {name: stored[name] for name in stored if name != "seed"} | {"experiment": "study"}
    # Format 1 knew a user's method by its revision alone, and an optimiser by another digest.
    stored = json.loads(re.sub(r'"optax:\w+"', '"optax:own"', json.dumps(stored)))
    return stored | {name: wanted[name] for name in ["program"] if name in wanted}


def settings(path: Path, method: str) -> dict[str, Any]:
    """Defaults that have changed since a run of format 1 began in that folder. It keeps its own."""
    record = read_json(path / "run.json") if (path / "run.json").is_file() else {}
    earlier = _FIRST_DEFAULTS.get(method)
    if not earlier or record.get("format_version") != 1 or record.get("method") != method:
        return {}
    _log.warning("Note: The run in %s keeps the objective with which it began.", path)
    return earlier


def folder(path: Path, wanted: Identity) -> None:
    """Upgrades a folder that is locked, and whose identity agrees with the `wanted` one."""
    record = read_json(path / "run.json")
    if record["format_version"] > 1:
        return
    if "experiment" in wanted:
        _gather_cells(path)
    elif "program" in wanted:
        _log.warning(
            "Note: An earlier pll-jax wrote %s, and took no note of your code. If you have changed "
            "that since, delete the folder.",
            path,
        )
        write_json(path / "run.json", {"format_version": FORMAT_VERSION, **wanted})


def scores(contents: dict[str, Any]) -> dict[str, Any]:
    """Format 1 of ``cells.json`` served the papers' tables alone, under keys of their own."""
    if contents["format_version"] > 1:
        return contents
    renamed, datasets = {}, contents["datasets"]
    for facts in filter(None, datasets.values()):
        facts |= {"digest": None, "mask_digest": None}
    for record in contents["cells"].values():
        setup = contents["setups"][record["setup"]]
        setup.pop("most_rows", None)
        facts, generator = datasets[record["dataset"]], record["candidates"]
        facts["digest"] = record["data_digest"]
        if generator:
            record["candidates"] = _GENERATOR_DEFAULTS.get(generator["generator"], {}) | generator
        else:
            record["candidates"] = {"mask": record["mask_digest"]}
            facts["mask_digest"] = record["mask_digest"]
        if "selected" in record:
            record["selected"] = [setup["grid"][index] for index in record["selected"]]
        task = {name: record[name] for name in ("dataset", "candidates", "seed", "data_digest")}
        plan = {name: setup[name] for name in setup if name not in ("versions", "device")}
        renamed[cell_name({"revision": 1} | plan | task)] = record
    return contents | {"cells": renamed}


def _split_optimizer(state: State, wanted: State) -> None:
    """Format 1 kept all that only training needs under "optimizer", each part around the next."""
    kept = {}
    for part, inner in (("live", "optimizer"), ("restarts", "moments")):
        if part in wanted:
            kept[part] = state.pop("optimizer", {})
            state["optimizer"] = kept[part].pop(inner, {})
    state["training_only"] = kept | state.get("optimizer", {}).pop("memory", {})


def _gather_cells(study: Path) -> None:
    for parent in (study, *study.glob("methods/*")):
        record = read_json(parent / "run.json") if (parent / "run.json").exists() else {}
        if "seeds" in record and (parent / "checkpoint").exists():  # They trained together.
            seeds = list(map(str, record["seeds"]))
            first = parent / f"seed-{seeds[0]}" / "checkpoint"
            shutil.move(parent / "checkpoint", first / "-".join(["seeds", *seeds]))
    for home in (home for pattern in _CELL_FOLDERS for home in sorted(study.glob(pattern))):
        if home.is_symlink() or home.parent.is_symlink() or not (home / "run.json").exists():
            continue
        stored = identity(read_json(home / "run.json"), {})
        if "experiment" in stored:  # It held several seeds, and their means.
            for name in ("run.json", "metrics.json", ".lock"):
                (home / name).unlink(missing_ok=True)
        elif not (target := study / "cells" / cell_name(stored)).exists():
            mask = study / "masks" / mask_name(stored)
            if (home / "candidates.npy").exists() and not mask.exists():
                mask.parent.mkdir(exist_ok=True)
                shutil.copy(home / "candidates.npy", mask)
            shutil.move(home, target)
