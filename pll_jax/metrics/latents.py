"""Whether a VAE's style z1 is in use, and whether it is free of the class."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

# A unit is active if its posterior mean has more variance than this (Burda et al., 2016).
_LEAST_VARIANCE = 0.01
_LEAST_LEAK = 0.1  # Less may be the probe's luck.


class Fault(NamedTuple):
    kind: str
    text: str


def active_units(codes: np.ndarray) -> int:
    return int(np.sum(codes.var(axis=0) > _LEAST_VARIANCE))


def probe_accuracy(
    codes: np.ndarray,
    labels: np.ndarray,
    held_out_codes: np.ndarray,
    held_out_labels: np.ndarray,
    *,
    all_units: bool = False,
) -> float:
    """Of a logistic regression from the codes' active units, or from all, to the class.

    The others are all noise to the decoder, though standardising would blow up their tiny means.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    is_active = (codes.var(axis=0) > _LEAST_VARIANCE) | all_units
    if len(set(labels)) == 1 or not is_active.any():
        return float(np.mean(held_out_labels == np.bincount(labels).argmax()))
    codes, held_out_codes = codes[:, is_active], held_out_codes[:, is_active]
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000, tol=1e-3))
    return float(probe.fit(codes, labels).score(held_out_codes, held_out_labels))


def fault_of(latents: Mapping[str, float]) -> Fault | None:
    """z1 leaks if it tells the class over half as well as z2 does, counting from chance."""
    if latents["z1_active_units"] < 1:
        return Fault(
            "dead",
            "The style z1 is dead: none of its units varies, so all examples of a class decode "
            "alike. Train longer, or give the reconstruction more weight.",
        )
    chance, z1, z2 = (latents[f"{name}_class_accuracy"] for name in ("chance", "z1", "z2"))
    if z1 - chance > max((z2 - chance) / 2, _LEAST_LEAK):
        return Fault(
            "leak",
            f"The style z1 leaks the class: a linear probe finds it there in {z1:.0%} of the "
            f"held-out rows, and in z2 in {z2:.0%}. Longer training often mends that.",
        )
    return None
