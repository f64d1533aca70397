"""What a release stored still opens, and predicts the same."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pll_jax
from pll_jax.cli.main import main
from tests.helpers import assert_trees_equal
from tests.stored.write import DATA, IMAGES, PHOTOS, TABLE


@pytest.fixture(scope="module", params=["format-1.zip"])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with zipfile.ZipFile(Path(__file__).parent / request.param) as archive:
        archive.extractall(folder)
    with np.load(folder / "expected.npz") as expected:
        return folder, dict(expected)


def assert_close(logits, expected, name=""):
    np.testing.assert_allclose(logits, expected, atol=2e-3 * np.abs(expected).max(), err_msg=name)


def test_models(stored):
    folder, expected = stored
    methods = expected.keys() - {"estimator", "photos"}
    assert len(methods) >= 19
    for method in sorted(methods):
        logits = pll_jax.load_model(folder / f"{method}.npz").logits(IMAGES)
        assert_close(logits, expected[method], method)


def test_a_model_of_large_colour_images(stored):
    folder, expected = stored
    assert_close(pll_jax.load_model(folder / "photos.npz").logits(PHOTOS), expected["photos"])


def test_a_model_of_the_command_with_its_columns_and_labels(stored, monkeypatch):
    monkeypatch.chdir(stored[0])
    main(["predict", "birds.npz", "birds.csv", "--output=again.csv"])
    now, then = (pd.read_csv(name) for name in ("again.csv", "predicted.csv"))
    pd.testing.assert_frame_equal(now[then.columns], then, atol=2e-3)


def test_an_estimator(stored):
    folder, expected = stored
    estimator = pll_jax.PartialLabelClassifier.load(folder / "estimator.npz")
    np.testing.assert_allclose(estimator.predict_proba(TABLE), expected["estimator"], atol=1e-3)


def test_a_checkpoint(stored):
    folder, _ = stored
    original = pll_jax.load_model(folder / "causalpll.npz")
    settings = vars(original.config)
    resumed = pll_jax.fit(DATA, "causalpll", settings=settings, output_dir=folder / "run")
    assert_trees_equal(resumed._state["params"], original._state["params"])
    assert resumed.train_seconds == original.train_seconds  # So it was not trained again.
