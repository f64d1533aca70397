"""Stores tiny studies and fits of synthetic data, as the last release of format 1 wrote them.

PYTHONPATH=FOLDER_OF_THE_RELEASE:. JAX_NUM_CPU_DEVICES=2 python -P tests/stored/write_studies.py

It replaces no archive. The tests import the calls from here, so that they make the very same ones.
"""

import contextlib
import dataclasses
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import scipy.io

import pll_jax
from tests.features.tiny_encoders import write_text_encoder
from tests.stored import write_runs

ARCHIVE = Path(__file__).parent / "format-1-studies.zip"

NAMES = np.array(["ant", "bee", "cow"])
TRUTH = np.arange(30) % 3
TABLE = pd.DataFrame(
    {
        "text": [f"{'amz'[label] * 3} {'amz'[label]} no {row}" for row, label in enumerate(TRUTH)],
        "size": TRUTH + np.arange(30) % 4 / 5,
        "annotator_1": NAMES[TRUTH],
        "annotator_2": NAMES[(TRUTH + (np.arange(30) % 5 == 0)) % 3],
        "true_label": NAMES[TRUTH],
    }
)
SMALL = write_runs.LOOP | {"hidden": (8,)}
ENCODER = "THE_ENCODERS_FOLDER"


def own_loss(sign=1):
    def loss(logits, candidates, confidences):
        return -sign * (confidences * jax.nn.log_softmax(logits)).sum(axis=-1)

    return pll_jax.method_from_loss("own", loss)


def sweep(data, folder, sign=1):
    options = {"sweep": {"q": [0.2, 0.4]}, "settings": SMALL, "folds": 2, "trials": 1}
    return pll_jax.run_study([data], ["plknn", own_loss(sign)], output_dir=folder, **options)


def compare(data, folder, seeds):
    return pll_jax.compare(data, ["plknn"], folds=2, seeds=seeds, output_dir=folder)


def compare_on_a_split(data, folder):
    options = {"settings": {"proden": SMALL}, "trials": 1, "seeds": [0, 1], "output_dir": folder}
    return pll_jax.compare(
        dataclasses.replace(data, test=data.take(slice(12))), ["proden"], **options
    )


def fit_votes(folder):
    return pll_jax.fit_file(
        TABLE.drop(columns="text"), "plknn", budget=1, folds=2, output_dir=folder
    )


def move_encoder(model, old, new):
    """A model names its encoder's folder by an absolute path."""
    with np.load(model) as file:
        arrays = dict(file)
    text = bytes(arrays["description"]).replace(*(json.dumps(str(x)).encode() for x in (old, new)))
    np.savez(model, **arrays | {"description": np.frombuffer(text, np.uint8)})


def write(folder):
    write_runs.write_data(folder)
    data, expected = write_runs.blobs(folder), {}
    expected["sweep"] = sweep(data, folder / "sweep").results["seconds"].tolist()
    compare(data, folder / "grown", [0])
    for name in ("grown", "seeds"):
        expected[name] = compare(data, folder / name, [0, 1]).metrics["methods"]["plknn"]
    expected["together"] = compare_on_a_split(data, None).metrics["methods"]["proden"]
    with write_runs.stopping():
        compare_on_a_split(data, folder / "together")

    variables = {"data": data.features, "partial_target": data.candidates.T}
    scipy.io.savemat(folder / "lost.mat", variables | {"target": np.eye(4)[data.labels].T})
    flags = ["--table=mgpll_3", "--methods=plknn", "--data_dir=.", "--output_dir=papers"]
    subprocess.run([sys.executable, "-m", "experiments.reproduce", *flags], cwd=folder, check=True)

    fit_votes(folder / "votes")
    encoder = write_text_encoder(folder.resolve() / "encoder")
    options = {"encoder": str(encoder), "budget": 1, "folds": 2, "calibrate_on_labels": True}
    fitted = pll_jax.fit_file(TABLE, **options)
    table = fitted.model.predict_table(TABLE, probabilities=True, coverage=0.8)
    expected["encoded"] = table.to_dict("list")
    expected["posterior"] = fitted.labels["confidence"].tolist()
    fitted.model.save(folder / "encoded.npz")
    move_encoder(folder / "encoded.npz", encoder, ENCODER)
    (folder / "expected.json").write_text(json.dumps(expected))
    for path in folder.rglob("commit_success.txt"):
        path.write_text(path.read_text().replace(f"{folder.resolve()}/", ""))
    for pattern in ("figures", "*.png", "*.tex", "*.md", "*.html"):  # They are drawn anew.
        for path in list(folder.rglob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write(Path(scratch))
        with zipfile.ZipFile(ARCHIVE.resolve(), "x", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(Path(scratch).rglob("*")):
                archive.write(path, path.relative_to(scratch))
