import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax
from sklearn.neighbors import NearestNeighbors

import pll_jax
from pll_jax import losses, methods
from pll_jax.methods import Batch, Context, valen
from pll_jax.methods._shared.noise import input_noise_and_dropout
from pll_jax.methods.registry import build_method, configure
from pll_jax.training.learner import Run
from tests.helpers import blobs
from tests.methods.plain import KEY, MASK, TABLE, X, batch_of, context_of, mlp, random_state
from tests.training.probe import whole_job

DEEP = ["proden", "valen", "cc", "rc", "lws", "cavl", "supervised"]
CLASSICAL = ["plknn", "plsvm", "clpl", "paloc", "sure", "ipal", "plaggd"]
RECENT = ["causalpll_plus", "pico", "pop", "idgp", "able", "dirk", "alim"]
CONTEXT = Context(config=None, task=None, total_steps=1)


def awkward(dataset):
    """Adds an unlabelled row, a constant column and a class that is never a candidate."""
    mask = np.c_[dataset.candidates, np.zeros(len(dataset), bool)]
    mask[0, :-1] = True
    features = np.c_[dataset.features, np.ones(len(dataset))]
    return pll_jax.Dataset(features, mask, labels=dataset.labels)


def as_images(dataset):
    pixels = np.clip(14 * dataset.features, 0, 255).astype(np.uint8)
    return dataclasses.replace(dataset, features=pixels.reshape(-1, 4, 4))


@pytest.mark.parametrize(
    ("method", "kind"),
    [
        # VALEN has a way of its own with pixels. Three solvers stand for the flattening of images.
        (method, "images" if method in ("valen", "plknn", "clpl", "sure") else "table")
        for method in [*DEEP, *RECENT, *CLASSICAL, "balanced_cc"]
    ],
)
def test_learns_and_comes_back_from_a_file(method, kind, tmp_path):
    training, test = (
        awkward(blobs(seed=seed)) if kind == "table" else as_images(blobs(features=16, seed=seed))
        for seed in (0, 1)
    )
    settings = {}
    if method not in CLASSICAL:
        settings = {"encoder_hidden" if "plus" in method else "hidden": (), "min_steps": 600}
        settings["learning_rate"] = 0.02
    model = pll_jax.fit(training, method, settings=settings, progress=False)
    assert np.mean(model.predict(test.features) == test.labels) > 0.9
    model.save(tmp_path / "model.npz")
    loaded = pll_jax.load_model(tmp_path)
    np.testing.assert_array_equal(loaded.logits(test.features), model.logits(test.features))


def test_deep_baselines_have_the_backbone_of_the_headline_method():
    for method in DEEP:
        assert configure(method, {}).hidden == configure("mgpll", {}).predictor_hidden
        images, headline = configure(method, {}, pixels=True), configure("causalpll", {})
        assert (images.hidden, images.min_epochs) == (
            headline.encoder_1_hidden,
            headline.min_epochs,
        )


@pytest.mark.parametrize(
    ("method", "rule", "after_update"),
    [
        ("proden", losses.candidate_posterior, False),
        ("rc", losses.candidate_posterior, True),
        ("lws", losses.lws_confidences, False),
        ("cavl", losses.cavl_confidences, False),
    ],
)
def test_one_step_stores_the_methods_confidences(method, rule, after_update):
    method = getattr(methods, method)
    context = context_of(method, input_noise=0, learning_rate=0.5)
    state = random_state(method, context)
    renewed, rows, _ = jax.jit(method.step)(KEY, state, batch_of(method, context), context)
    before, after = (mlp(jax.device_get(one["params"]), X) for one in (state, renewed))
    right, wrong = (after, before) if after_update else (before, after)
    stored = rows["confidences"]
    np.testing.assert_allclose(stored, rule(right, MASK), atol=1e-5)
    assert np.abs(stored - rule(wrong, MASK)).max() > 0.01


def test_valen_links_neighbours_and_turns_its_terms_on_after_the_warm_up():
    dataset = blobs(40)
    config = context_of(valen, scaling="none", batch_size=40, epochs=4, warm_up=0.5).config
    run, job = Run(task=TABLE, features=dataset.features), whole_job(config, dataset.candidates)
    (result,) = build_method("valen", config, TABLE).learn(run, [job])
    _, expected = NearestNeighbors().fit(dataset.features).kneighbors(dataset.features, 4)
    np.testing.assert_array_equal(result.rows["links"], expected)
    for term in ("reconstruction", "candidate_reconstruction", "graph", "kl", "compatibility"):
        assert (result.history[term] > 0).tolist() == [False, False, True, True]
    for table in ("confidences", "distribution"):
        np.testing.assert_allclose((result.rows[table] * dataset.candidates).sum(1), 1, rtol=1e-5)


def test_valens_target_is_the_encoders_softmax_or_a_sharper_draw():
    def distribution(target):
        context = dataclasses.replace(context_of(valen, input_noise=0, target=target), phase=1)
        arguments = state["params"], state, KEY, batch_of(valen, context), context
        return np.array(jax.jit(lambda *x: valen.objective(*x)[1][1]["distribution"])(*arguments))

    state = random_state(valen, context_of(valen))
    mean, draw = distribution("mean"), distribution("draw")
    expected = losses.candidate_posterior(mlp(state["params"]["encoder"], X), MASK)
    np.testing.assert_allclose(mean, expected, atol=1e-5)
    assert draw.max(axis=1).mean() > mean.max(axis=1).mean() + 0.05


def test_valens_concentration_and_graph_term_on_worked_values():
    logits, seen = np.log([[0.1, 0.3, 0.6]]), np.array([[0, 0, -np.inf]])
    np.testing.assert_allclose(valen._concentration(logits, seen), [[0.26, 0.76, 0.01]], rtol=1e-5)
    # The sum is held constant, so a share has the gradient of its own q.
    gradient = jax.grad(lambda z: valen._concentration(z, seen)[0, 0])(logits)
    np.testing.assert_allclose(gradient, 0.25 * np.array([[0.9, -0.3, -0.6]]), rtol=1e-5)

    links, d = np.array([[7, 3], [3, 9]]), np.eye(2)
    batch = Batch(features=None, evidence=None, ids=np.array([7, 3]), rows={"links": links})
    similar = softmax(expit(d), axis=1)
    found = valen._graph_loss(d, batch, CONTEXT)
    np.testing.assert_allclose(found, (similar - [[0.5, 0.5], [0, 0.5]]) ** 2, rtol=1e-4)


def test_input_noise_and_dropout_have_their_set_strengths():
    config = valen.Config(input_noise=0.5, input_dropout=0.25, hidden_dropout=0.5)
    context = dataclasses.replace(CONTEXT, config=config)
    perturb = input_noise_and_dropout(jax.random.key(0), 2000, (9, 5), context)
    first, second = (
        np.array(perturb(0, np.ones((2000, 9)))),
        np.array(perturb(1, np.ones((2000, 5)))),
    )
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.01)
    assert np.std(first[first != 0]) == pytest.approx(0.5 / 0.75, abs=0.01)
    assert set(second.ravel()) == {0, 2}
    assert (first.mean(), second.mean()) == pytest.approx((1, 1), abs=0.03)


def test_dirichlet_kl_matches_scipys_entropy():
    concentration = np.array([0.01, 0.7, 3, 30])
    expected = -stats.dirichlet.entropy(concentration) - np.log(6)  # Dir(1) has density 3! here.
    assert valen.dirichlet_kl(concentration) == pytest.approx(expected, rel=1e-4)
