import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax

import pll_jax
from pll_jax.methods import Batch, Context, DataSummary, Task, mgpll
from pll_jax.methods.registry import configure
from tests.helpers import blobs
from tests.methods.plain import context_of, mlp, random_state

TASK = Task(input_shape=(6,), num_classes=4, pixels=False)
KEY = jax.random.key(0)
WEIGHTS = {"alpha": 2.0, "beta": 3.0, "gamma": 5.0, "clip": 0.2}


@functools.cache
def first_state():
    x, config = blobs(16).features - 10, mgpll.Config(predictor_hidden=5)
    summary = DataSummary(x, x.min(axis=0), x.max(axis=0), np.full(4, 0.25, "f4"))
    return jax.jit(mgpll.init)(KEY, summary, Context(config=config, task=TASK, total_steps=9))


def start(**settings):
    """The step's arguments for one batch."""
    config, dataset = configure("mgpll", WEIGHTS | {"predictor_hidden": 5} | settings), blobs(16)
    x = jnp.asarray(dataset.features - 10)
    context = Context(config=config, task=TASK, total_steps=9)
    state = jax.tree.map(np.array, first_state())
    state["critics"] = jax.tree.map(lambda w: 30 * w, state["critics"])
    state["data"]["mean_target"] = jnp.array([0.1, 0.2, 0.3, 0.4])
    return state, Batch.of(np.arange(16), x, dataset.candidates), context


@pytest.mark.parametrize("objective", ["paper", "stable"])
def test_the_objectives_and_one_step_against_algorithm_1_in_numpy(objective):
    state, batch, context = start(objective=objective)

    @jax.jit
    def run():
        draws = mgpll.sample(KEY, state, batch, context)
        after, _, info = mgpll.step(KEY, state, batch, context)
        critics = mgpll.critic_objective(state["critics"], state, draws, context)
        faced, own = state | {"critics": after["critics"]}, getattr(mgpll, f"{objective}_objective")
        generators = own(state["generators"], faced, KEY, draws, context)
        sides = [(loss, terms) for loss, (_, _, terms) in (critics, generators)]
        return draws, after, info, sides

    (draws, after, info, sides), state = jax.device_get((run(), state))
    x, z, eps, eps_bar = draws.x, draws.z, draws.epsilon, draws.epsilon_bar
    features, y = np.array(batch.features), np.array(batch.candidates, float)
    low, spread = features.min(axis=0), np.ptp(features, axis=0)
    x_in_range = 2 * (features - low) / spread - 1
    nets, data = state["generators"], state["data"]

    def predict(x):
        return softmax(mlp(nets["predictor"], x), axis=1)

    def noise(z):
        return expit(mlp(nets["noise_generator"], z, eps) - 2)

    def generate(z, eps):
        return np.tanh(mlp(nets["feature_generator"], z, eps))

    def judge(state, critic, values):
        return mlp(state["critics"][critic], values).mean()

    fake_y, fake_x = np.minimum(noise(z) + z, 1), generate(z, eps_bar)
    denoised = np.maximum(y - noise(predict(x)), 0)
    on_fakes = predict(low + spread * (fake_x + 1) / 2)
    expected = {
        "wasserstein_n": judge(state, "label_critic", y) - judge(state, "label_critic", fake_y),
        "wasserstein_x": judge(state, "feature_critic", x_in_range)
        - judge(state, "feature_critic", generate(z, eps)),
        # The generators face the critics as updated and clipped.
        "adversarial_n": -judge(after, "label_critic", fake_y),
        "adversarial_x": -judge(after, "feature_critic", fake_x),
        "generation": np.mean((generate(denoised, eps_bar) - x_in_range) ** 2),
    }
    if objective == "paper":
        expected["classification"] = np.mean((predict(x) - denoised) ** 2)
        expected["auxiliary"] = np.mean((on_fakes - z) ** 2)
    else:
        target = (denoised + 0.001 * y) * predict(x) * 0.2501 / (data["mean_target"] + 1e-4)
        target /= target.sum(axis=1, keepdims=True)
        recent = 0.99 * data["mean_target"] + 0.01 * target.mean(axis=0)
        np.testing.assert_allclose(after["data"]["mean_target"], recent, rtol=1e-5)
        wrong, odds = y - target, noise(target)
        expected["classification"] = -np.sum(target * np.log(predict(x))) / 16
        expected["noise_fit"] = -np.sum(wrong * np.log(odds) + (1 - wrong) * np.log(1 - odds)) / 16
        expected["auxiliary"] = -np.sum(z * np.log(on_fakes)) / 16
    weights = {"adversarial_x": 2, "generation": 3, "auxiliary": 5}
    weights |= {"wasserstein_n": 0, "wasserstein_x": 0}
    expected["loss"] = sum(weights.get(name, 1) * term for name, term in expected.items())

    assert {name: float(term) for name, term in info.items()} == pytest.approx(expected, rel=1e-3)
    (critic_loss, distances), (loss, terms) = sides
    ascended = expected["wasserstein_n"] + 2 * expected["wasserstein_x"]
    assert (-critic_loss, loss) == pytest.approx((ascended, expected["loss"]), rel=1e-3)
    assert jax.tree.map(float, distances | terms) == pytest.approx(expected, rel=1e-3)
    assert np.abs(draws.x_in_range).max() == pytest.approx(1)
    assert max(np.abs(w).max() for w in jax.tree.leaves(after["critics"])) == pytest.approx(0.2)
    moved = jax.tree.map(lambda a, b: (a != b).any(), after["generators"], nets)
    assert all(jax.tree.leaves(moved))


@pytest.mark.parametrize(
    ("ablation", "dropped"),
    [
        ("no_advn", {"adversarial_n"}),
        ("no_advx", {"adversarial_x"}),
        ("no_g", {"generation"}),
        ("no_aux", {"auxiliary"}),
        ("cls", {"adversarial_n", "adversarial_x", "generation", "auxiliary"}),
    ],
)
def test_an_ablation_drops_its_terms(ablation, dropped):
    def terms(ablation):
        state, *others = start(ablation=ablation)
        return jax.eval_shape(mgpll.objective, state["generators"], state, KEY, *others)[1][
            2
        ].keys()

    assert terms("none") - terms(ablation) == dropped


@pytest.mark.parametrize(
    ("objective", "ablation", "is_idle"),
    [
        ("paper", "no_balance", True),
        ("paper", "no_denoising", True),
        ("paper", "no_aux", False),
        ("paper", "none", False),
        ("stable", "no_balance", False),
        ("stable", "no_denoising", False),
    ],
)
def test_an_ablation_that_does_nothing_says_so_before_training(
    objective, ablation, is_idle, caplog
):
    settings = {"objective": objective, "ablation": ablation}
    stop = mock.patch("pll_jax.training.method.train", side_effect=KeyboardInterrupt)
    with stop, pytest.raises(KeyboardInterrupt):
        pll_jax.fit(blobs(16), "mgpll", settings=settings, progress=False)
    assert (f"ablation {ablation} does nothing" in caplog.text) == is_idle


def fit_on_partners(**settings):
    dataset = blobs(400)
    mask = pll_jax.data.controlled_candidates(dataset.labels, 4, p=1, r=1, epsilon=0.7)
    settings |= {"epochs": 40, "predictor_hidden": 32}
    model = pll_jax.fit(dataset.with_candidates(mask), "mgpll", settings=settings, progress=False)
    test = blobs(seed=1)
    assert np.mean(model.predict(test.features) == test.labels) > 0.9
    return model


def test_learns_the_classes_and_the_direction_of_the_noise():
    model = fit_on_partners()
    noise = model.label_noise()
    assert noise.argmax(axis=1).tolist() == [1, 2, 3, 0]
    np.testing.assert_allclose(noise.max(axis=1), 0.7, atol=0.15)
    assert model.history["wasserstein_n"][-1] > 0
    assert model.history["wasserstein_x"][-1] > 0


def test_the_likelihood_target_learns_the_noise_too():
    noise = fit_on_partners(target="likelihood").label_noise()
    assert noise.argmax(axis=1).tolist() == [1, 2, 3, 0]
    assert noise.max(axis=1).min() > 0.6


def test_the_unconditional_generator_ignores_the_class():
    context = context_of(mgpll, conditional=False)
    noise = jax.jit(mgpll.label_noise)(random_state(mgpll, context), context)
    np.testing.assert_allclose(noise[0, 2:], noise[1, 2:], rtol=1e-5)


def test_the_printed_objective_is_unregularised_and_learns_easy_data():
    config = fit_on_partners(objective="paper").config
    assert (config.weight_decay, config.input_noise) == (0, 0)


def test_weight_decay_shrinks_the_predictor():
    def size(decay):
        kernel = fit_on_partners(weight_decay=decay)._state["generators"]["predictor"]["output"]
        return np.linalg.norm(kernel["kernel"])

    assert size(0.02) < 0.8 * size(0.0)


def test_samples_follow_the_prior_and_the_input_noise():
    state, _, context = start(input_noise=0.5)
    batch = Batch.of(np.arange(5000), jnp.zeros((5000, 6)), np.ones((5000, 4), bool))
    data = state["data"] | {"label_prior": jnp.array([0.6, 0.0, 0.3, 0.1])}
    inputs = jax.jit(mgpll.sample)(KEY, state | {"data": data}, batch, context)
    np.testing.assert_allclose(inputs.z.mean(axis=0), data["label_prior"], atol=0.02)
    np.testing.assert_allclose([inputs.x.mean(), inputs.x.std()], [0, 0.5], atol=0.01)
