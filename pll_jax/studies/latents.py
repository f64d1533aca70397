"""The ``latents`` in the metrics of a method that has a style z1 and a code z2."""

import numpy as np

from pll_jax.data.dataset import Dataset
from pll_jax.metrics.latents import active_units, probe_accuracy
from pll_jax.models.model import Model

_MOST_ROWS, _MOST_DECODED = 5000, 1000


def latent_scores(model: Model, training: Dataset, held_out: Dataset) -> dict[str, float]:
    """The probes learn from the true labels of training rows, and are scored on held-out ones."""
    training, held_out = (
        rows.take(np.sort(np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]))
        for rows in (training, held_out)
    )
    assert training.labels is not None and held_out.labels is not None  # noqa: PT018
    seen, unseen = model.encode(training.features), model.encode(held_out.features)
    probes = {
        f"{code}_class_accuracy": probe_accuracy(
            seen[code], training.labels, unseen[code], held_out.labels
        )
        for code in ("z1", "z2")
    }
    probes["z1_all_units_class_accuracy"] = probe_accuracy(
        seen["z1"], training.labels, unseen["z1"], held_out.labels, all_units=True
    )
    styles = unseen["z1"][:_MOST_DECODED]
    classes = np.random.default_rng(0).integers(training.num_classes, size=len(styles))
    decoded = model.predict(model.decode(styles, classes))
    return {
        "z1_active_units": active_units(unseen["z1"]),
        **probes,
        "chance_class_accuracy": float(np.bincount(held_out.labels).max() / len(held_out)),
        "decoded_class_accuracy": float(np.mean(decoded == classes)),
    }
