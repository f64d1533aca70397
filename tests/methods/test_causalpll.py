import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pll_jax
from pll_jax.methods import Context, Task, causalpll
from pll_jax.methods._shared.noise import draw_label, layer_dropout
from pll_jax.methods.registry import build_method, configure
from tests.helpers import blobs

SMALL = {"encoder_1_hidden": 32, "z2_size": 8, "batch_size": 50, "learning_rate": 1e-2}
CONTEXT = Context(config=None, task=None, total_steps=1)
KEY = jax.random.key(0)


def stripes(rows=200):
    """Colour images, 9 x 7. The class is the bright channel."""
    rng = np.random.default_rng(0)
    labels = np.arange(rows) % 3
    images = rng.integers(60, size=(rows, 9, 7, 3)) + 180 * np.eye(3)[labels][:, None, None]
    mask = pll_jax.data.uniform_candidates(labels, 3, q=0.5)
    return pll_jax.Dataset(images.astype(np.uint8), mask, labels=labels)


@pytest.fixture(scope="module")
def table_model():
    return pll_jax.fit(blobs(), "causalpll", settings=SMALL | {"epochs": 80}, progress=False)


def test_learns_real_valued_features_and_decodes_in_their_units(table_model):
    test = blobs(seed=1)
    assert np.mean(table_model.predict(test.features) == test.labels) > 0.95
    z1 = table_model.encode(test.features)["z1"]
    error = table_model.decode(z1, test.labels) - test.features
    assert error.var() + error.mean() ** 2 < 0.5 * test.features.var(axis=0).mean()


def test_learns_colour_images_and_decodes_the_class_that_is_set():
    images = stripes()
    model = pll_jax.fit(images, "causalpll", settings=SMALL | {"epochs": 40}, progress=False)
    assert np.array_equal(model.predict(images.features), images.labels)
    decoded = model.decode(model.encode(images.features[:1])["z1"][0], [0, 1, 2])
    assert decoded.shape == (3, 9, 7, 3)
    assert decoded.mean(axis=(1, 2)).argmax(axis=1).tolist() == [0, 1, 2]
    assert model.predict(decoded).tolist() == [0, 1, 2]
    with pytest.raises(pll_jax.InputError, match=r"uint8, or floats in \[0, 1\]"):
        model.predict(images.features.astype(float))


def test_the_loss_is_the_weighted_sum_of_the_logged_terms():
    terms = ["reconstruction", "candidate_reconstruction", "kl_z1", "kl_z2", "non_candidate"]
    weights = dict(zip([*terms, "consistency", "variance_ratio"], range(2, 9), strict=True))
    settings = SMALL | {f"{name}_weight": weight for name, weight in weights.items()}
    settings |= {"epochs": 80, "consistency_ramp": 0.25, "reconstruction_size": None}
    history = pll_jax.fit(blobs(), "causalpll", settings=settings, progress=False).history
    assert history.keys() == {"loss", *weights}
    total = sum(weight * history[name] for name, weight in weights.items())
    np.testing.assert_allclose(history["loss"][20:], total[20:], rtol=1e-5)
    assert (history["loss"][:20] < total[:20]).all()


def test_pseudo_inputs_start_at_training_rows_and_are_learned(table_model):
    dataset = blobs()
    settings = SMALL | {"epochs": 80, "learning_rate": 0}
    frozen = pll_jax.fit(dataset, "causalpll", settings=settings, progress=False)
    start = frozen._state["params"]["pseudo_inputs"]
    rows = frozen._pipeline.scaler.apply(dataset.features)
    assert (start[:, None] == rows).all(axis=-1).any(axis=1).all()
    assert np.abs(table_model._state["params"]["pseudo_inputs"] - start).mean() > 0.01


@pytest.mark.parametrize(
    ("features", "expands"), [(784, True), (200, True), (121, False), (64, False)]
)
def test_the_decoder_never_narrows_and_says_when_it_expands_too_little(features, expands):
    task = Task(input_shape=(features,), num_classes=10, pixels=True)
    config = configure("causalpll", {"decoder_hidden": (300, 100)})
    vae = causalpll._networks(Context(config=config, task=task, total_steps=1))
    widths = [vae.z1_size + 10, *vae.decoder_hidden, features]
    assert all(a <= b for a, b in itertools.pairwise(widths))
    assert (features / widths[0] >= 10.5) == expands
    assert bool(build_method("causalpll", config, task).notes) != expands


def test_labels_are_drawn_one_hot_from_the_softmax_over_candidates():
    logits = jnp.tile(jnp.log(jnp.array([1.0, 3.0, 50.0])), (10_000, 1))
    evidence = jnp.tile(jnp.array([0, 0, -jnp.inf]), (10_000, 1))
    draws = jax.jit(draw_label)(KEY, logits, evidence, CONTEXT)
    assert np.unique(draws).tolist() == [0, 1]
    np.testing.assert_allclose(draws.mean(axis=0), [0.25, 0.75, 0], atol=0.015)
    gradient = jax.jit(jax.grad(lambda z: draw_label(KEY, z, evidence, CONTEXT)[:, 0].sum()))(
        logits
    )
    assert np.sign(gradient.sum(axis=0)).tolist() == [1, -1, 0]


def test_dropout_keeps_the_mean():
    context = Context(config=causalpll.Config(hidden_dropout=0.25), task=None, total_steps=1)
    dropped = layer_dropout(KEY, context)(1, jnp.ones((2000, 7)))
    np.testing.assert_allclose(np.unique(dropped), [0, 4 / 3])
    np.testing.assert_allclose(dropped.mean(axis=0), 1, atol=0.05)
