"""Backbones, augmentation, averaging and mixed precision."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pll_jax
from pll_jax import InputError
from pll_jax.methods import Context, DataSummary, Task, causalpll, cc, mgpll
from pll_jax.methods._shared.augmentation import augment
from pll_jax.methods._shared.steps import first_state, with_options
from tests.methods.plain import tiny

CONV = {
    "backbone": "conv",
    "backbone_widths": 8,
    "min_epochs": 15,
    "min_steps": 1,
    "batch_size": 64,
}


@pytest.fixture(scope="module")
def digits():
    data = pll_jax.load_dataset("digits")
    return data.with_candidates(pll_jax.data.uniform_candidates(data.labels, 10, q=0.3))


def score(model, data):
    return np.mean(model.predict(data.test.features) == data.test.labels)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("plcr", {"hidden": 32, "shift": 0, "cutout": 2, "averaging": 0.9, "precision": "mixed"}),
        ("causalpll", tiny(causalpll) | {"z2_size": 16, "learning_rate": 0.01, "cutout": 1}),
        ("mgpll", tiny(mgpll) | {"learning_rate": 0.01}),
    ],
)
def test_a_method_learns_on_convolutions_and_comes_back(digits, tmp_path, method, settings):
    model = pll_jax.fit(digits, method, settings=CONV | settings, output_dir=tmp_path)
    assert score(model, digits) > 0.85
    logits = model.logits(digits.test.features)
    np.testing.assert_array_equal(pll_jax.load_model(tmp_path).logits(digits.test.features), logits)
    assert np.abs(model._state["statistics"]["batch_stats"]["norm_0"]["mean"]).max() > 0.01


class Own(nn.Module):
    width: int = 32

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, momentum=0.9)(nn.Dense(self.width)(x.reshape(len(x), -1)))
        return nn.Dropout(0.1, deterministic=not train)(nn.relu(x))


def test_a_users_module_trains_resumes_and_is_passed_again_to_load(digits, tmp_path, caplog):
    options = {"settings": {"backbone": Own(), "hidden": (), "epochs": 40}, "output_dir": tmp_path}
    model = pll_jax.fit(digits, "cc", **options)
    assert score(model, digits) > 0.85
    for again in (
        pll_jax.fit(digits, "cc", **options),
        pll_jax.load_model(tmp_path, backbone=Own()),
    ):
        assert score(again, digits) == score(model, digits)
    with pytest.raises(InputError, match=r"Own\( width = 32 \).*backbone=module"):
        pll_jax.load_model(tmp_path)
    with pytest.raises(InputError, match="other weights"):
        pll_jax.load_model(tmp_path, backbone=Own(16))
    assert caplog.text.count("was trained on") == 1
    with pytest.raises(InputError, match="other settings"):
        pll_jax.fit(digits, "cc", settings={"backbone": Own(16)}, output_dir=tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "cnn"}, "Unknown backbone 'cnn'"),
        ({"backbone": Own}, "a Flax module"),
        ({"backbone": "conv"}, "conv backbone needs images"),
        ({"flip": True}, "needs images"),
        (
            {"backbone": nn.Sequential([lambda x: x @ jnp.ones(9)])},
            r"fails on rows of shape \(2,\)",
        ),
        ({"backbone": nn.Sequential([jnp.sum])}, "rows on its first axis"),
    ],
)
def test_an_unfit_option_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        pll_jax.fit(pll_jax.Dataset(np.eye(2), np.eye(2)), "cc", settings=settings)


def context_with(**settings):
    return Context(config=cc.Config(**settings), task=None, total_steps=30)


def augmented(image, **settings):
    images, context = np.repeat(image[None].astype("f4"), 400, axis=0), context_with(**settings)
    return np.array(jax.jit(lambda: augment(jax.random.key(0), images, context))())


def test_shifts_and_flips_give_every_expected_image_and_no_other():
    image = 1 + np.arange(4 * 5 * 2, dtype="f4").reshape(4, 5, 2)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    moved = [padded[i : i + 4, j : j + 5] for i in range(3) for j in range(3)]
    for flip, expected in ((False, moved), (True, moved + [one[:, ::-1] for one in moved])):
        found = {one.tobytes() for one in augmented(image, shift=1, flip=flip)}
        assert found == {one.tobytes() for one in expected}


def test_a_cutout_is_a_square_that_may_hang_over_the_edge():
    blank = augmented(np.ones((6, 7)), cutout=3) == 0
    heights, widths = blank.any(axis=2).sum(axis=1), blank.any(axis=1).sum(axis=1)
    assert set(heights) == set(widths) == {2, 3}
    assert (blank.sum(axis=(1, 2)) == heights * widths).all()
    assert blank.any(axis=0).all()


def test_the_average_follows_the_weights_and_leaves_training_alone():
    @with_options(None)
    def count(key, state, batch, context):
        return {"w": state["w"] + 1, "optimizer": state["optimizer"]}, {}, {}

    context, expected = context_with(averaging=0.6), 0.0
    state = first_state({"w": 0.0, "optimizer": {}}, context)
    for step in range(30):
        state, _, _ = count(None, state, None, context.at(step))
        expected += max(0.4, 10 / (step + 10)) * (step + 1 - expected)
    assert (state["training_only"]["live"]["w"], state["w"]) == (30, pytest.approx(expected))


def test_mixed_precision_rounds_the_layers_and_not_the_loss():
    @with_options(None)
    def step(key, state, x, context):
        layer = nn.Dense(1, use_bias=False).apply({"params": {"kernel": jnp.ones((1, 1))}}, x)
        return state, layer, x @ jnp.ones((1, 1))

    x = jnp.full((1, 1), 1 + 2**-12)
    _, layer, loss = step(None, {}, x, context_with(precision="mixed"))
    assert (layer.dtype, layer.item(), loss.item()) == (jnp.float32, 1, 1 + 2**-12)


def test_logit_adjustment_finds_more_of_a_rare_class_and_comes_back(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 600, p=[0.85, 0.1, 0.05])
    features, balanced = (
        1.5 * np.eye(3)[y] + rng.normal(size=(600, 3)) for y in (labels, np.arange(600) % 3)
    )
    data = pll_jax.Dataset(features, pll_jax.data.uniform_candidates(labels, 3, q=0.3))
    settings = {"hidden": (), "epochs": 40, "learning_rate": 0.03, "logit_adjustment": 1}
    pll_jax.fit(data, "rc", settings=settings, output_dir=tmp_path, progress=False)
    model = pll_jax.load_model(tmp_path)
    shares = model._state["class_shares"]["predicted"]
    np.testing.assert_allclose(shares, np.bincount(labels) / 600, atol=0.05)
    adjusted, plain = (
        np.mean((model.logits(balanced) + offset).argmax(axis=1) == np.arange(600) % 3)
        for offset in (0, np.log(shares))
    )
    assert adjusted > plain + 0.1


def test_the_default_resnet_is_resnet_18():
    task = Task(input_shape=(32, 32, 3), num_classes=10, pixels=True)
    context = Context(config=cc.Config(backbone="resnet", hidden=()), task=task, total_steps=1)
    summary = DataSummary(np.zeros((2, 32, 32, 3)), None, None, None)
    params = jax.eval_shape(lambda key: cc.init(key, summary, context), jax.random.key(0))["params"]
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == 11_173_962


def test_a_resnet_learns(digits):
    settings = CONV | {
        "backbone": "resnet",
        "backbone_widths": 16,
        "backbone_strides": 2,
        "hidden": (),
    }
    settings |= {"learning_rate": 0.02, "input_dropout": 0, "hidden_dropout": 0}
    assert score(pll_jax.fit(digits, "cc", settings=settings, progress=False), digits) > 0.85
