"""Backbones that bring their weights: NNX modules, trained Linen modules and the encoders."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx

import pll_jax
from pll_jax import InputError
from pll_jax.features.encoders import choose_encoder
from pll_jax.methods import Context, Task, cc
from pll_jax.methods._shared import backbone
from pll_jax.networks import NormalizedMLP, Pretrained
from tests.features.tiny_encoders import write_image_encoder, write_text_encoder
from tests.helpers import assert_trees_equal, blobs

DATA = blobs(64)
LINEN = NormalizedMLP((5,))
START = jax.tree.map(lambda x: x + 0.5, LINEN.init(jax.random.key(3), DATA.features, train=False))


def fit(module, method="cc", data=DATA, **settings):
    settings = {"backbone": module, "epochs": 1, "batch_size": 64} | settings
    return pll_jax.fit(data, method, settings=settings, progress=False)


class Layers(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Sequential(nnx.Conv(1, 3, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs))
        self.dropout = nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.first(x[..., None]))


def test_an_nnx_module_learns_on_a_copy_and_loads_again(tmp_path):
    module = Layers(nnx.Rngs(0))
    before = jax.tree.map(np.array, nnx.state(module, (nnx.Param, nnx.BatchStat, nnx.RngCount)))
    model = fit(module, epochs=60, learning_rate=0.01)
    assert (model.predict(DATA.features) == DATA.labels).mean() > 0.9
    assert_trees_equal(nnx.state(module, (nnx.Param, nnx.BatchStat, nnx.RngCount)), before)
    learned = model.params["backbone"]["nnx"]["first"]["layers"]["0"]["kernel"]
    assert not np.allclose(learned, module.first.layers[0].kernel[...])
    assert model.statistics["batch_stats"]["nnx"]["first"]["layers"]["1"]["mean"].any()
    model.save(tmp_path / "model.npz")
    loaded = pll_jax.load_model(tmp_path / "model.npz", backbone=Layers(nnx.Rngs(1)))
    np.testing.assert_array_equal(loaded.logits(DATA.features), model.logits(DATA.features))


def test_a_plain_nnx_module_loads_again_and_starts_from_its_present_weights(tmp_path):
    module = nnx.Linear(6, 4, rngs=nnx.Rngs(0))
    (first := fit(module)).save(tmp_path / "model.npz")
    loaded = pll_jax.load_model(tmp_path / "model.npz", backbone=module)
    np.testing.assert_array_equal(loaded.logits(DATA.features), first.logits(DATA.features))
    nnx.update(module, jax.tree.map(lambda x: x + 5, nnx.state(module)))
    learned = fit(module).params["backbone"]["nnx"]["kernel"]
    np.testing.assert_allclose(learned, module.kernel[...], atol=0.01)


class Unusual(nnx.Module):
    def __init__(self, rngs):
        self.layer = nnx.Linear(6, 4, rngs=rngs, param_dtype=jax.numpy.bfloat16)
        self.dropout, self.order = nnx.Dropout(0.1), np.array([3, 1, 0])
        self.is_used = np.array([True, False, True])

    def __call__(self, x, rngs):
        self.seen = nnx.Intermediate(x)
        return self.dropout(self.layer(x), rngs=rngs)[:, self.order][:, self.is_used]


def test_an_nnx_module_may_have_constants_narrow_weights_and_keys_from_its_caller():
    model = fit(Unusual(nnx.Rngs(0)), averaging=0.9, epochs=2)
    assert model.params["backbone"]["nnx"]["layer"]["kernel"].dtype == np.float32
    assert not model.statistics


def test_an_nnx_modules_dropout_follows_the_steps_key():
    task, x = Task(input_shape=(6,), num_classes=4), np.float32(DATA.features)
    context = Context(config=cc.Config(backbone=Layers(nnx.Rngs(0))), task=task, total_steps=1)
    state = backbone.init(jax.random.key(0), x, lambda _: {}, context)
    train = jax.jit(lambda n: backbone.train(state["params"], state, jax.random.key(n), x, context))
    first, again, other = (train(seed)[0] == 0 for seed in (0, 0, 1))
    assert 0.1 < first.mean() < 0.3
    assert (first == again).all()
    assert (first != other).any()
    assert backbone.extract(state["params"], state, x, context).all()


@pytest.mark.parametrize(
    ("settings", "step"),
    [({}, 2e-5), ({"backbone_rate": 0.5}, 1e-3), ({"optimizer": optax.adam(0.1)}, 1e-3)],
)
def test_given_weights_move_at_their_own_rate(settings, step):
    """Adam's first step is as long as its rate."""
    model = fit(Pretrained(LINEN, START), **settings)
    moved = model.params["backbone"]["dense_0"]["kernel"] - START["params"]["dense_0"]["kernel"]
    np.testing.assert_allclose(np.abs(moved), step, rtol=0.02)


@pytest.mark.parametrize("method", ["proden", "mgpll"])
def test_a_frozen_backbone_keeps_its_weights_and_statistics(method):
    model = fit(Pretrained(LINEN, START), method, backbone_rate=0, epochs=3, weight_decay=0.1)
    assert_trees_equal({"params": model.params["backbone"], **model.statistics}, START)


def test_other_weights_are_another_run_and_unfitting_ones_are_named(tmp_path):
    def run(start):
        settings = {"backbone": Pretrained(LINEN, start), "epochs": 1}
        pll_jax.fit(DATA, "cc", settings=settings, output_dir=tmp_path, progress=False)

    run(START)
    with pytest.raises(InputError, match=r"program|code"):
        run(jax.tree.map(lambda x: 2 * x, START))
    with pytest.raises(InputError, match=r"\(6, 4\) at .*dense_0.*\(6, 5\)|\(4,\) at .*\(5,\)"):
        fit(Pretrained(nn.Module.clone(LINEN, widths=(4,)), START))


@pytest.mark.parametrize("kind", ["images", "text"])
def test_an_encoder_starts_at_its_features_and_is_fine_tuned(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("PLL_JAX_CACHE", str(tmp_path / "cache"))
    labels, rng = np.arange(16) % 2, np.random.default_rng(0)
    if kind == "images":
        folder = str(write_image_encoder(tmp_path))
        items = rng.integers(100, size=(16, 1, 1, 3)) + 120 * labels[:, None, None, None]
        items = features = np.tile(items, (1, 6, 6, 1)).astype(np.uint8)
    else:
        folder = str(write_text_encoder(tmp_path))
        items = [f"{'ab'[label] * 4} {'x' * (row % 3)}" for row, label in enumerate(labels)]
        features = pll_jax.encoder_tokens(folder, items, length=8)
    module, data = pll_jax.encoder_backbone(folder), pll_jax.Dataset(features, np.eye(2)[labels])
    first = module.apply(module.start, features / (255 if kind == "images" else 1), train=False)
    frozen = choose_encoder(folder, kind).encode(items, progress=False)
    np.testing.assert_allclose(first / (4 if kind == "text" else 1), frozen, atol=1e-3)

    model = fit(module, data=data, epochs=40, input_noise=0, learning_rate=0.01)
    assert (model.predict(features) == labels).all()
    moved = jax.tree.map(np.subtract, model.params["backbone"], module.start["params"])
    assert 0 < max(np.abs(leaf).max() for leaf in jax.tree.leaves(moved)) < 0.01
    with pytest.raises(InputError, match="needs pixels" if kind == "images" else "cc or proden"):
        fit(module, "mgpll")
