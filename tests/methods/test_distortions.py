import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage

import pll_jax
from pll_jax.methods import Context, cc
from pll_jax.methods._shared.augmentation import views_of
from pll_jax.methods._shared.distortions import OPERATIONS, distort

PIXELS = np.random.default_rng(0).integers(30, 200, (10, 10), "u1")
PICTURE, DISTORT = Image.fromarray(PIXELS), jax.jit(distort)
EXPECTED = {
    "identity": PICTURE,
    "autocontrast": ImageOps.autocontrast(PICTURE),
    "posterize": ImageOps.posterize(PICTURE, 5),
    "solarize": ImageOps.solarize(PICTURE, 85.5),
    "brightness": ImageEnhance.Brightness(PICTURE).enhance(1.6),
    "contrast": ImageEnhance.Contrast(PICTURE).enhance(1.6),
    "sharpness": ImageEnhance.Sharpness(PICTURE).enhance(1.6),
    "rotate": ndimage.rotate(PIXELS, -20, reshape=False, order=1, mode="grid-constant"),
    "translate_x": np.roll(PIXELS, -2, axis=1),
    "translate_y": np.roll(PIXELS, -2, axis=0),
    "shear_x": ndimage.affine_transform(PIXELS, [[1, 0], [0.2, 1]], (0, -0.9), order=1),
    "shear_y": ndimage.affine_transform(PIXELS, [[1, 0.2], [0, 1]], (-0.9, 0), order=1),
}


@pytest.mark.parametrize("name", [name for name in OPERATIONS if name != "colour"])
def test_an_operation_agrees_with_pillow_or_scipy_away_from_the_edge(name):
    strengths = 0.6654 * (np.array(OPERATIONS) == name)
    found = 255 * np.array(DISTORT(PIXELS / np.float32(255), strengths))
    np.testing.assert_allclose(found[2:-2, 2:-2], np.array(EXPECTED[name])[2:-2, 2:-2], atol=2)


def test_colour_moves_each_pixel_away_from_its_grey():
    found = DISTORT(np.float32([[[0.2, 0.4, 0.6]]]), 1.0 * (np.array(OPERATIONS) == "colour"))
    np.testing.assert_allclose(found.ravel(), [0.02, 0.4, 0.78], atol=1e-5)


def test_distortions_of_other_values_than_pixels_are_refused():
    dataset = pll_jax.Dataset(np.linspace(-2, 2, 18).reshape(2, 3, 3), np.eye(2))
    with pytest.raises(pll_jax.InputError, match="distortions needs pixels"):
        pll_jax.fit(dataset, "cc", settings={"distortions": 1})


def test_only_the_strong_views_are_distorted():
    images = np.random.default_rng(0).random((50, 6, 6, 3), "f4")
    context = Context(config=cc.Config(distortions=3), task=None, total_steps=1)
    views = np.array(jax.jit(lambda: views_of(jax.random.key(0), images, 2, context))())
    np.testing.assert_allclose(views[::2], images, atol=1e-6)
    assert np.mean(np.abs(views[1::2] - images).max(axis=(1, 2, 3)) > 0.01) > 0.9
    assert 0 <= views.min() <= views.max() <= 1 + 1e-6
