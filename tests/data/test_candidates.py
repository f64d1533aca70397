import jax
import numpy as np
import pytest

from pll_jax import InputError
from pll_jax.data import (
    controlled_candidates,
    temperature_candidates,
    uniform_candidates,
    valen_candidates,
)

ROWS = 40_000
LOGITS = np.tile([4.0, 0.0, -4.0, 2.0], (ROWS, 1))
LABELS = np.zeros(ROWS, int)


@pytest.mark.parametrize(
    ("generate", "expected"),
    [
        (lambda **o: temperature_candidates(LOGITS, LABELS, tau=4, **o), np.exp([0, -1, -2, -0.5])),
        (lambda **o: temperature_candidates(LOGITS, LABELS + 2, tau=4, **o), [1, 0.368, 1, 0.607]),
        (lambda **o: valen_candidates(LOGITS, LABELS, **o), np.exp([0, -2, -6, 0])),
        (lambda **o: uniform_candidates(LABELS, 4, q=0.3, **o), [1, 0.3, 0.3, 0.3]),
        (lambda **o: controlled_candidates(LABELS, 4, p=0.3, r=2, **o), [1, 0.2, 0.2, 0.2]),
        (
            lambda **o: controlled_candidates(LABELS, 4, p=1, r=1, epsilon=0.1, **o),
            [1, 0.1, 0.45, 0.45],
        ),
        (
            lambda **o: controlled_candidates(
                LABELS, 4, p=1, r=1, epsilon=0.7, partners=[3, 0, 0, 0], **o
            ),
            [1, 0.15, 0.15, 0.7],
        ),
    ],
)
def test_rates_and_seeds(generate, expected):
    mask = generate(seed=1)
    assert mask.dtype == bool
    assert mask[:, 0].all()
    np.testing.assert_allclose(mask.mean(axis=0), expected, atol=0.01)
    assert np.array_equal(mask, generate(seed=1))
    assert not np.array_equal(mask, generate(seed=2))


@pytest.mark.parametrize(
    ("generate", "message"),
    [
        (lambda: temperature_candidates(LOGITS, LABELS, tau=0), "tau"),
        (lambda: temperature_candidates(LOGITS, LABELS, tau=np.nan), "tau"),
        (lambda: temperature_candidates(LOGITS, LABELS[1:], tau=1), "shape"),
        (lambda: valen_candidates(LOGITS + np.inf, LABELS), "finite"),
        (lambda: uniform_candidates([0, 4], 4, q=0.5), "row 1"),
        (lambda: uniform_candidates([0], 4, q=1.5), "q is a probability"),
        (lambda: uniform_candidates([0], 4, q=0.5, seed=-1), "seed"),
        (lambda: controlled_candidates([0], 4, p=1, r=4), "below the number of classes, 4, not 4"),
        (lambda: controlled_candidates([0], 4, p=1, r=0), "r must be"),
        (lambda: controlled_candidates([0], 4, p=1, r=1, epsilon=2), "epsilon"),
        (
            lambda: controlled_candidates([0], 2, p=1, r=1, epsilon=1, partners=[1, 1]),
            "another class",
        ),
    ],
)
def test_bad_input(generate, message):
    with pytest.raises(InputError, match=message):
        generate()


@pytest.mark.parametrize("seed", range(5))
def test_controlled_sets_have_exactly_the_sizes_asked_for(seed):
    rng = np.random.default_rng(seed)
    labels, r, epsilon = rng.integers(5, size=100), int(rng.integers(1, 5)), [None, 0.5][seed % 2]
    mask = controlled_candidates(labels, 5, p=0.7, r=r, epsilon=epsilon, seed=seed)
    assert mask[np.arange(100), labels].all()
    assert sorted(mask.sum(axis=1)) == [1] * 30 + [1 + r] * 70


@pytest.mark.parametrize(
    "generate",
    [
        lambda x, y, value, **o: temperature_candidates(x, y, tau=8 * value, **o),
        lambda x, y, value, **o: valen_candidates(x, y, **o),
        lambda x, y, value, **o: uniform_candidates(y, 4, q=value, **o),
        lambda x, y, value, **o: controlled_candidates(y, 4, p=value, r=2, **o),
        lambda x, y, value, **o: controlled_candidates(y, 4, p=1, r=1, epsilon=value, **o),
    ],
)
def test_a_key_draws_like_a_seed_under_jit_and_vmap(generate):
    draw = jax.vmap(lambda key, *inputs: generate(*inputs, key=key), (0, None, None, 0))
    keys, values = jax.random.split(jax.random.key(0), 3), np.array([0.3, 0.3, 0.8])
    masks = np.asarray(jax.jit(draw)(keys, LOGITS, LABELS + 1, values))
    assert masks[..., 1].all()
    assert (masks[0] != masks[1]).any()
    for mask, value in zip(masks, values, strict=True):
        np.testing.assert_allclose(
            mask.mean(0), generate(LOGITS, LABELS + 1, value).mean(0), atol=0.015
        )


def test_a_key_draws_for_one_row_and_labels_outside_jit_are_checked():
    keys = jax.random.split(jax.random.key(0), 2000)
    draw = jax.vmap(lambda key, z, y: temperature_candidates(z, y, tau=4, key=key))
    shares = draw(keys, LOGITS[:2000], LABELS[:2000]).mean(axis=0)
    np.testing.assert_allclose(shares, np.exp([0, -1, -2, -0.5]), atol=0.04)
    with pytest.raises(InputError, match="labels"):
        uniform_candidates(jax.numpy.array([1, 4]), 4, q=0.3, key=keys[0])
