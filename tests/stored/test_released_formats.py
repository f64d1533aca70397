"""What a release stored still opens, and predicts the same."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import pll_jax
from tests.helpers import assert_trees_equal
from tests.stored.write import DATA, IMAGES, TABLE


@pytest.fixture(scope="module", params=["format-1.zip"])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with zipfile.ZipFile(Path(__file__).parent / request.param) as archive:
        archive.extractall(folder)
    with np.load(folder / "expected.npz") as expected:
        return folder, dict(expected)


def test_models(stored):
    folder, expected = stored
    methods = expected.keys() - {"estimator"}
    assert len(methods) >= 19
    for method in sorted(methods):
        logits = pll_jax.load_model(folder / f"{method}.npz").logits(IMAGES)
        np.testing.assert_allclose(logits, expected[method], atol=0.01, err_msg=method)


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
