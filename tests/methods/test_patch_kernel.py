"""The patch features, the model of the candidate sets, and the kernel machine on both."""

import logging

import jax
import numpy as np
import pytest
from scipy import optimize, special
from scipy.spatial.distance import cdist

import pll_jax
from pll_jax import Dataset, InputError
from pll_jax.data import temperature_candidates, uniform_candidates
from pll_jax.losses import set_loss
from pll_jax.methods import patch_kernel
from pll_jax.methods._shared import patches
from tests.helpers import blobs

DIGITS = pll_jax.load_dataset("digits")
SMALL = {"filters": 4, "cells": 2}


def fit(dataset, **settings):
    return pll_jax.fit(dataset, "patch_kernel", settings=settings, progress=False)


def stripes(shape, rows=24):
    """Noisy images whose class is the direction of their stripes."""
    rng, labels = np.random.default_rng(0), np.arange(rows) % 2
    y, x = np.indices(shape)[:2] * 4 // min(shape[:2])
    images = 0.6 * np.stack([y % 2, x % 2])[labels] + 0.4 * rng.random((rows, *shape))
    return Dataset(images, uniform_candidates(labels, 2, q=0.3), labels=labels)


@pytest.mark.parametrize(("given", "side"), [(None, 3), (5, 5)])
def test_descriptions_match_plain_loops(given, side):
    rng = np.random.default_rng(0)
    image, filters = rng.random((6, 9, 2)), rng.normal(size=(2 * side**2, 3))
    padded = np.pad(image, [(side // 2, side // 2)] * 2 + [(0, 0)])
    expected = np.zeros((3, 3, 6))
    for row, column in np.ndindex(3, 3):
        total = 0
        for y, x in np.ndindex(6, 9):
            patch = padded[y : y + side, x : x + side].ravel()
            responses = (patch - patch.mean()) / np.sqrt(patch.var() + 5e-5) @ filters
            offset = np.hypot((y + 0.5) / 2 - row - 0.5, (x + 0.5) / 3 - column - 0.5)
            weight = np.exp(-0.5 * (offset / 0.4) ** 2)
            expected[row, column] += weight * np.maximum(np.r_[responses, -responses], 0)
            total += weight
        expected[row, column] /= total
    (described,) = patches.describe(image[None], filters, 3, given)
    np.testing.assert_allclose(described, np.sqrt(expected).ravel(), atol=1e-3)


def test_most_filters_find_the_pattern_that_most_patches_share():
    images = np.zeros((10, 8, 8), np.float32)
    images[:, :, ::2] = 1
    filters = np.asarray(patches.learn_filters(jax.random.key(0), images, 8))
    seen, turned = (patches.normalized_patches(x)[27] for x in (images[0], images[0].T))
    assert np.median(np.abs(seen @ filters)) > 10 * np.median(np.abs(turned @ filters))


def test_the_set_loss_is_the_likelihood_of_the_temperature_generator():
    logits, mask = np.log([[0.64, 0.36]]), np.array([[True, False]])
    worked = -np.log(0.8 * (1 - 0.6))
    assert set_loss(logits, mask, exponent=0.5) == pytest.approx(worked, abs=1e-3)
    # Sets that were drawn from logits favour these logits over another row's.
    logits = 5 * np.random.default_rng(0).normal(size=(2000, 6))
    mask = temperature_candidates(logits, logits.argmax(axis=1), tau=8)
    own, other = (set_loss(z, mask, exponent=1 / 8).mean() for z in (logits, logits[::-1]))
    assert own < 0.7 * other


def test_the_set_loss_is_finite_for_a_certain_and_wrong_prediction():
    logits, mask = np.array([[1e4, -1e4]]), np.array([[False, True]])
    value, gradient = jax.value_and_grad(lambda z: set_loss(z, mask, exponent=0.1)[0])(logits)
    assert np.isfinite([value, *gradient[0]]).all()


def test_the_exponent_gives_the_rate_of_wrong_candidates():
    mask = np.array([[1, 1, 0, 0, 0], [1, 1, 1, 1, 0]], bool)
    assert np.exp(-3 * patch_kernel.set_exponent(mask.mean(axis=0), 3)) == pytest.approx(0.5)


def test_the_solution_matches_scipy_on_the_plain_objective():
    data = stripes((8, 8), rows=12)
    model = fit(data, **SMALL, kernel_width=0.7, kernel_penalty=0.05, set_weight=0.3)
    described = patches.describe(data.features, model._state["kernel"]["filters"], 2)
    described = np.array(described - described.mean(axis=0), float)
    kernel = np.exp(-np.sqrt(2 * cdist(described, described, "cosine") + 1e-4) / 0.7)
    mask = data.candidates
    exponent = -np.log(mask.sum(axis=1).mean() - 1) / 5

    def objective(flat):
        a = flat.reshape(12, 2)
        p = special.softmax(kernel @ a, axis=1)
        sets = np.log(np.where(mask, p**exponent, 1 - p**exponent)).sum()
        return -np.log((p * mask).sum(axis=1)).sum() - 0.3 * sets + 0.05 * np.vdot(a, kernel @ a)

    best = optimize.minimize(objective, np.zeros(24)).x.reshape(12, 2)
    np.testing.assert_allclose(model.logits(data.features), kernel @ best, atol=0.02)


def test_it_learns_from_large_sets_and_survives_storage(tmp_path):
    mask = uniform_candidates(DIGITS.labels, 10, q=0.7)
    model = fit(Dataset(DIGITS.features, mask), filters=8, cells=4, landmarks=500)
    assert np.mean(model.predict(DIGITS.test.features) == DIGITS.test.labels) > 0.93
    model.save(tmp_path / "model.npz")
    logits = pll_jax.load_model(tmp_path).logits(DIGITS.test.features)
    np.testing.assert_array_equal(logits, model.logits(DIGITS.test.features))


@pytest.mark.parametrize("shape", [(9, 14, 3), (70, 40)])
def test_colour_oblong_and_large_images(shape):
    data = stripes(shape)
    np.testing.assert_array_equal(fit(data, **SMALL).predict(data.features), data.labels)


def test_blank_images_give_the_commoner_label():
    mask = np.eye(2)[(np.arange(12) < 9).astype(int)]
    assert fit(Dataset(np.zeros((12, 8, 8)), mask), **SMALL).predict(np.zeros((1, 8, 8))) == [1]


def test_many_rows_get_fewer_landmarks_and_a_note(monkeypatch, caplog):
    monkeypatch.setattr(patch_kernel, "MOST_KERNEL_VALUES", 24 * 12)
    with caplog.at_level(logging.WARNING):
        model = fit(stripes((8, 8)), **SMALL)
    assert len(model._state["kernel"]["basis"]) == 12
    assert "only 12 landmarks" in caplog.text


@pytest.mark.parametrize(("unlabelled", "is_noted"), [(1, False), (12, True)])
def test_many_unlabelled_rows_get_a_note(unlabelled, is_noted, caplog):
    data = stripes((8, 8))
    mask = np.eye(2, dtype=bool)[data.labels] | (np.arange(24) < unlabelled)[:, None]
    with caplog.at_level(logging.WARNING):
        fit(data.with_candidates(mask), **SMALL)
    assert ("set_weight should be 0" in caplog.text) == is_noted


def test_a_table_is_refused():
    with pytest.raises(InputError, match="patch_kernel needs images"):
        fit(blobs())
