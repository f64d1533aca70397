"""Stores stopped runs of the methods that keep state for training alone, and unbroken results.

PYTHONPATH=FOLDER_OF_THE_RELEASE python tests/stored/write_checkpoints.py

The release on the path must write checkpoints of format 1. It replaces no archive.
"""

import json
from pathlib import Path

import numpy as np
import optax

import pll_jax
from tests.stored.write_runs import SEED, results, stopping, write_archive

ARCHIVE = Path(__file__).parent / "format-1-checkpoints.zip"

LABELS = np.arange(24) % 3
IMAGES = (np.arange(24 * 16) * 37 % 101).reshape(24, 4, 4) + 70 * LABELS[:, None, None]
MASK = np.eye(3, dtype=bool)[LABELS] | (np.arange(24)[:, None] % 5 == np.arange(3))
DATA = pll_jax.Dataset(IMAGES.astype(np.uint8), MASK)

LOOP = {"epochs": 6, "batch_size": 8, "learning_rate": 0.02, "shift": 0, "cutout": 0}
CONTRASTIVE = LOOP | {"hidden": (), "embedding_size": 3, "queue_size": 12}
VAE = LOOP | {"encoder_hidden": (), "decoder_hidden": (), "latent_size": 2}
FITS = {
    "pico": CONTRASTIVE | {"averaging": 0.9},
    "dirk": CONTRASTIVE | {"refinement_weight": 1.0},
    "mixture_vae": VAE | {"averaging": 0.9, "logit_adjustment": 1.0},
    "tandem": LOOP | {"filters": 2, "backbone_widths": (3,), "backbone_strides": (2,)},
    "cc": LOOP | {"hidden": (), "averaging": 0.9, "optimizer": optax.adam(0.02)},
}


def fit(method, **options):
    return pll_jax.fit(DATA, method, settings=FITS[method], seed=SEED, devices=1, **options)


def write(folder):
    expected = {method: results(fit(method), DATA) for method in FITS}
    for method in FITS:
        with stopping():
            fit(method, output_dir=folder / method)
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    write_archive(ARCHIVE, write)
