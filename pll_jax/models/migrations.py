"""Brings what earlier releases stored up to the present formats. No other code knows of them."""

import shutil
from pathlib import Path
from typing import Any

from flax.traverse_util import unflatten_dict

from pll_jax.training.protocol import Carry, State


def migrate_checkpoint(folder: Path, wanted: Carry) -> dict[str, Any] | None:
    """The arrays of a checkpoint of format 1, as format 2 has them. None for any other."""
    item = folder / "default"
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


def _split_optimizer(state: State, wanted: State) -> None:
    """Format 1 kept all that only training needs under "optimizer", each part around the next."""
    kept = {}
    for part, inner in (("live", "optimizer"), ("restarts", "moments")):
        if part in wanted:
            kept[part] = state.pop("optimizer", {})
            state["optimizer"] = kept[part].pop(inner, {})
    state["training_only"] = kept | state.get("optimizer", {}).pop("memory", {})
