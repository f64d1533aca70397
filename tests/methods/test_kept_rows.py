"""A default model holds no training row, and a method that does says so."""

import pickle

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import pll_jax
from pll_jax import Dataset
from pll_jax.features.scaling import Scaler
from pll_jax.methods import auto, logistic, sure
from pll_jax.methods._shared import kernels
from pll_jax.methods.registry import configure, lookup
from pll_jax.models.model_file import read_model_file
from tests.helpers import blobs

DATA = blobs(60, features=20)


def holds_a_row(path, rows):
    """Whether a line of any array is near a row: as it is, or uncentred and scaled back."""
    _, whole = read_model_file(path)
    lines = []
    for part in whole, *whole.get("members", {}).values():
        center, scaler = part["state"].get("kernel", {}).get("center", 0), Scaler(**part["scaler"])
        for array in jax.tree.leaves({**part, "members": None}):
            for table in np.atleast_2d(array), np.atleast_2d(array).T:
                if len(table) and table.shape[1:] == rows.shape[1:]:
                    lines += [table, scaler.invert(table), scaler.invert(table + center)]
    return cdist(np.concatenate(lines), rows).min() < pdist(rows).min() / 4


def saved(folder, method, **settings):
    model = pll_jax.fit(DATA, method, settings=settings, progress=False)
    model.save(folder / "model.npz")
    return model


@pytest.mark.parametrize(("embeddings", "member"), [(False, "sure"), (True, "logistic")])
def test_the_file_of_auto_holds_no_row(embeddings, member, tmp_path, monkeypatch):
    # Without its rivals, the kernel machine is sure to be in the model.
    monkeypatch.setattr(auto, "ON_TABLES", [s for s in auto.ON_TABLES if s[0] == "sure"])
    model = saved(tmp_path, "auto", embeddings=embeddings, budget=2, folds=2)
    assert {chosen.method for chosen in model.members} == {member}
    assert not holds_a_row(tmp_path / "model.npz", DATA.features)
    assert np.mean(model.predict(DATA.features) == DATA.labels) > 0.9


def test_no_trial_of_auto_keeps_the_values_of_a_column():
    scalings = {}
    for method, changes in auto.portfolio(auto.Config(budget=1000), pixels=False).steps:
        scalings.setdefault(method, configure(method, changes).scaling)
        assert changes.get("scaling", scalings[method]) not in ("quantile", "minmax")
    column = np.arange(20.0)[::-1, None] ** 2
    expected = (np.arange(20.0) ** 2).reshape(4, 5).mean(axis=1)
    np.testing.assert_array_equal(Scaler.fit(column, "pooled_quantile").quantiles[:, 0], expected)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("plknn", {}),
        ("sure", {}),
        ("logistic", {}),
        ("logistic", {"kernel": "linear"}),
        ("paloc", {}),
        ("paloc", {"basis": "clusters"}),
    ],
)
def test_a_method_says_whether_it_keeps_rows(method, settings, tmp_path):
    config = saved(tmp_path, method, **settings).config
    keeps_rows = pickle.loads(pickle.dumps(lookup(method).keeps_rows))
    assert keeps_rows(config) == holds_a_row(tmp_path / "model.npz", DATA.features)


@pytest.mark.parametrize("data", ["table", "embeddings", "pixels"])
def test_no_trial_of_any_budget_keeps_rows(data):
    config, pixels = auto.Config(budget=1000, embeddings=data == "embeddings"), data == "pixels"
    for method, changes in auto.portfolio(config, pixels).all_steps:
        assert not lookup(method).keeps_rows(configure(method, changes, pixels=pixels)), method


def test_clusters_match_a_plain_loop_and_leave_out_an_outlier():
    rows = np.random.default_rng(0).normal(size=(65, 3)).astype("f4")
    rows[0] = 100
    distances, free, expected = cdist(rows, rows), set(range(65)), []
    for seed in range(10):
        members = sorted(free - {seed}, key=distances[seed].__getitem__)[:5]
        free -= set(members)
        expected.append(rows[members].mean(axis=0))
    means, width = kernels.cluster_means(rows)
    np.testing.assert_allclose(means, expected, atol=1e-6)
    assert np.abs(means).max() < 3
    assert width == pytest.approx(distances[:10].sum() / (10 * 64), rel=1e-3)


@pytest.mark.parametrize(("distinct", "copies"), [(2, 1), (10, 1), (11, 1), (4, 50), (40, 20)])
def test_few_or_repeated_rows_do_not_become_landmarks(distinct, copies, monkeypatch):
    monkeypatch.setattr(kernels, "_SCATTER", 0)  # Noise could be averaged away.
    rows, config = np.eye(distinct, dtype="f4"), logistic.Config(basis="clusters")
    kernel = kernels.cluster_kernel(jax.random.key(0), np.repeat(rows, copies, axis=0), config)
    shares = kernel["basis"] + kernel["center"]  # Of each row, in each landmark.
    np.testing.assert_allclose(shares.max(axis=1), 1 / (5 if distinct > 10 else distinct), 1e-5)


@pytest.mark.parametrize("method", ["sure", "logistic"])
def test_four_repeated_rows_still_teach_exclusive_or(method):
    corners, labels = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    data = Dataset(np.tile(corners, (15, 1)), np.eye(2, dtype=bool)[np.tile(labels, 15)])
    model = pll_jax.fit(data, method, settings={"basis": "clusters"}, progress=False)
    np.testing.assert_array_equal(model.predict(corners), labels)


@pytest.mark.parametrize(("width", "landmarks"), [(2, 32), (40, 512)])
def test_sure_keeps_the_landmarks_that_it_needs(width, landmarks, monkeypatch):
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(2, 300, width))
    data = Dataset(x, np.eye(2, dtype=bool)[(x[:, 0] * x[:, 1] > 0).astype(int)])
    pruned = pll_jax.fit(data, "sure", settings={"basis": "clusters"}, progress=False)
    monkeypatch.setattr(sure, "without_spare_landmarks", lambda kernel: kernel)
    whole = pll_jax.fit(data, "sure", settings={"basis": "clusters"}, progress=False)
    assert len(pruned._state["kernel"]["basis"]) == landmarks
    assert np.abs(pruned.logits(new) - whole.logits(new)).mean() < 0.005


def test_sure_on_clusters_is_ridge_regression_on_their_kernel():
    rng = np.random.default_rng(0)
    x, new, targets = *rng.normal(size=(2, 60, 8)), np.eye(3)[np.arange(60) % 3]
    settings = {"basis": "clusters", "landmarks": 20, "scaling": "none"}
    model = pll_jax.fit(Dataset(x, targets), "sure", settings=settings, progress=False)
    stored = model._state["kernel"]
    landmarks = stored["basis"] + stored["center"]

    def kernel(rows):
        return np.exp(-cdist(rows, landmarks, "sqeuclidean") / (2 * stored["width"] ** 2))

    mean = kernel(x).mean(axis=0)
    values = kernel(x) - mean
    a = np.linalg.solve(values.T @ values + 0.05 * kernel(landmarks), values.T @ targets)
    np.testing.assert_allclose(model.logits(new), (kernel(new) - mean) @ a + 1 / 3, atol=2e-3)
