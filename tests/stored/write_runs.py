"""Stores tiny runs of synthetic data, stopped and finished, with the results of unbroken ones.

PYTHONPATH=FOLDER_OF_THE_RELEASE python tests/stored/write_runs.py

It must be run with release 0.1.0 on the path, since `stopping` uses that release's private parts.
It replaces no archive. The tests import the calls from here, so that they make the very same ones.
"""

import contextlib
import json
import runpy
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np

import pll_jax
from pll_jax.cli.main import main

ARCHIVE = Path(__file__).parent / "format-1-runs.zip"

SEED, STOPPED_AFTER = 7, 3
# 40 rows leave the last batch of an epoch short.
LOOP = {"epochs": 6, "batch_size": 16}
CLASSIFIER = LOOP | {"hidden": (8,), "learning_rate": 0.02}
MGPLL = LOOP | {"predictor_hidden": (8,), "width": 4, "learning_rate": 0.01}
CAUSALPLL = LOOP | {
    "encoder_1_hidden": (8,),
    "encoder_2_hidden": (6,),
    "decoder_hidden": (8,),
    "transition_hidden": (4,),
    "z2_size": 3,
    "num_components": 4,
    "learning_rate": 0.02,
}
MIXTURE_VAE = LOOP | {"encoder_hidden": (8,), "decoder_hidden": (8,), "latent_size": 2}
# By title, the method and its settings.
FITS = {
    "proden": ("proden", CLASSIFIER),
    "causalpll": ("causalpll", CAUSALPLL),
    "mgpll": ("mgpll", MGPLL),
    "mgpll_paper": ("mgpll", MGPLL | {"objective": "paper"}),
    "sure": ("sure", {}),
    **{name: (name, CLASSIFIER) for name in ("cc", "rc", "lws", "cavl", "balanced_cc", "plcr")},
    # Its first phase has four epochs, so the resumed run has to turn to the second.
    "valen": ("valen", CLASSIFIER | {"decoder_hidden": (4,), "warm_up": 0.67, "averaging": 0.9}),
    "mixture_vae": ("mixture_vae", MIXTURE_VAE | {"restarts": 3}),
    "plsvm": ("plsvm", {"epochs": 6}),
}
STOPPED = ("causalpll", "mgpll", "proden", "valen", "mixture_vae")

# The points lie far apart, so that rounding cannot change the choice. The first one loses.
GRID = {"learning_rate": [1e-4, 0.05, 1e-3]}
EXPERIMENT = [
    "--dataset=blobs",
    "--q=0.4",
    f"--seed={SEED}",
    *(f"--set={name}={value}" for name, value in CAUSALPLL.items()),
]
COMMAND = ["fit", "birds.csv", "--method=proden", "--budget=2", "--folds=2", "--epochs=6"]
COMMAND += ["--set=hidden=8"]


def blobs(folder):
    """The data is stored, since a run's identity hashes its every bit."""
    features, labels, mask = (
        np.load(folder / name) for name in ("blobs/features.npy", "blobs/labels.npy", "mask.npy")
    )
    return pll_jax.Dataset(features, mask, labels=labels)


def fit(data, title, changes=(), **options):
    method, settings = FITS[title][0], FITS[title][1] | dict(changes)
    return pll_jax.fit(data, method, settings=settings, seed=SEED, devices=1, **options)


def cross_validate(data, **options):
    settings = LOOP | {"hidden": (8,)}
    return pll_jax.cross_validate(
        data, "proden", settings=settings, grid=GRID, folds=2, seed=SEED, devices=1, **options
    )


def compare(data, **options):
    settings = {"proden": LOOP | {"hidden": (8,)}}
    return pll_jax.compare(data, ["proden", "plknn"], settings=settings, folds=2, **options)


@contextlib.contextmanager
def stopping(folder_name="checkpoint"):
    """Interrupts training when a folder of that name has the checkpoint of `STOPPED_AFTER`."""
    from pll_jax.training import checkpoints, loop

    save, stopped = checkpoints.Checkpoints.save, []

    def save_and_stop(self, snapshot):
        save(self, snapshot)
        if self._folder.name == folder_name and snapshot.epoch == STOPPED_AFTER:
            stopped.append(True)
            raise KeyboardInterrupt

    with (
        mock.patch.object(loop, "CHECKPOINT_SECONDS", -1),
        mock.patch.object(checkpoints.Checkpoints, "save", save_and_stop),
        contextlib.suppress(KeyboardInterrupt, SystemExit),
    ):
        yield
    assert stopped


def run_experiment(*flags):
    """In this process, so that `stopping` reaches it."""
    from absl.testing import flagsaver

    with flagsaver.flagsaver(), mock.patch.object(sys, "argv", ["causalpll", *EXPERIMENT, *flags]):
        runpy.run_module("experiments.causalpll", run_name="__main__")


def write_data(folder):
    rng = np.random.default_rng(0)
    centers = 2 * rng.normal(size=(4, 5))
    (folder / "blobs").mkdir()
    for prefix, rows in (("test_", 12), ("", 40)):
        labels = np.arange(rows) % 4
        features = centers[labels] + rng.normal(size=(rows, 5))
        np.save(folder / "blobs" / f"{prefix}features.npy", features.astype(np.float32))
        np.save(folder / "blobs" / f"{prefix}labels.npy", labels)
    np.save(folder / "mask.npy", pll_jax.data.uniform_candidates(labels, 4, q=0.4))


def results(model, data):
    history = {name: values.tolist() for name, values in model.history.items()}
    return {"logits": model.logits(data.features).tolist(), "history": history}


def write(folder):
    write_data(folder)
    data = blobs(folder)
    expected = {title: results(fit(data, title), data) for title in FITS}
    for title in STOPPED:
        with stopping():
            fit(data, title, output_dir=folder / "fit" / title)

    whole = cross_validate(data)
    expected["cross_validate"] = {
        "logits": whole.logits.tolist(),
        "folds": whole.folds.tolist(),
        **{name: whole.metrics[name] for name in ("selected", "selection_scores")},
    }
    for stage, checkpoint in (("selection", "selection-2-3"), ("folds", "folds-0-1")):
        with stopping(checkpoint):
            cross_validate(data, output_dir=folder / "cross_validate" / stage)
    expected["compare"] = compare(data, output_dir=folder / "compare").metrics["methods"]

    with contextlib.chdir(folder):
        main(["sample", "birds.csv", "--rows=40"])
        main(COMMAND)
        with contextlib.suppress(SystemExit):
            run_experiment("--output_dir=unbroken")
        expected["experiment"] = results(pll_jax.load_model("unbroken"), data)
        shutil.rmtree("unbroken")
        with stopping():
            run_experiment()
    (folder / "expected.json").write_text(json.dumps(expected))


def write_archive(target, write):
    """Zips what `write` leaves in a new folder."""
    with tempfile.TemporaryDirectory() as scratch:
        write(folder := Path(scratch))
        # Orbax notes the absolute path there, and reads only that the file exists.
        for path in folder.rglob("commit_success.txt"):
            path.write_text(path.read_text().replace(f"{folder.resolve()}/", ""))
        with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(folder.rglob("*")):
                archive.write(path, path.relative_to(folder))


if __name__ == "__main__":
    write_archive(ARCHIVE, write)
