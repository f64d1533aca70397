"""A new method is one file and one line of the registry; a user's own is an object."""

import logging
import sys
import textwrap

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

import pll_jax
from pll_jax import InputError, methods
from pll_jax.methods import registry
from tests.helpers import blobs

DATA = blobs(60)
FILES = {
    "new_loss": """
        from pll_jax import losses
        from pll_jax.methods._shared import classifier
        from pll_jax.methods._shared.classifier import init, logits
        from pll_jax.methods._shared.steps import gradient_step

        def objective(params, state, key, batch, context):
            scores, state = classifier.noisy_logits(params, state, key, batch.features, context)
            loss = losses.non_candidate_loss(scores, batch.candidates).mean()
            return loss, (state, {}, {"loss": loss})

        config = classifier.Config(hidden=(), epochs=30, learning_rate=0.05)
        step = gradient_step(objective, logits)
        DEFINITION = classifier.baseline("new_loss", config)
    """,
    "new_solver": """
        import jax.numpy as jnp
        from pll_jax import BaseConfig, Solver
        from pll_jax.methods._shared.definition import MethodDefinition

        solver = Solver(
            fit=lambda key, x, mask, hyper: {"weights": jnp.linalg.lstsq(x, 1.0 * mask)[0]},
            logits=lambda state, x: x @ state["weights"],
        )
        DEFINITION = MethodDefinition("new_solver", lambda *_: solver, config=BaseConfig())
    """,
    "new_ensemble": """
        from pll_jax import BaseConfig
        from pll_jax.methods._shared.definition import MethodDefinition, Portfolio

        trials = Portfolio([("plknn", {"neighbours": 5}), ("plknn", {"scaling": "root"})], folds=2)
        DEFINITION = MethodDefinition(
            "new_ensemble", None, config=BaseConfig(), portfolio=lambda *_: trials
        )
    """,
}


@pytest.mark.parametrize("name", FILES)
def test_one_file_and_one_registry_line_add_a_method(name, tmp_path, monkeypatch):
    (tmp_path / f"{name}.py").write_text(textwrap.dedent(FILES[name]))
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    monkeypatch.setattr(registry, "BUILT_IN", [*registry.BUILT_IN, name])
    result = pll_jax.cross_validate(DATA, name, grid={}, folds=2, output_dir=tmp_path / "run")
    assert result.metrics["test_accuracy"] > 0.8
    loaded, tested = pll_jax.load_model(tmp_path / "run/models/fold-0.npz"), result.folds == 0
    np.testing.assert_array_equal(loaded.logits(DATA.features[tested]), result.logits[tested])
    del sys.modules[f"pll_jax.methods.{name}"]


def nearest_mean(**options):
    """Defined in a function, as a notebook's methods are for a worker: not importable."""

    def build(config, task):
        return pll_jax.Solver(
            fit=lambda key, x, mask, hyper: {"means": mask.T @ x / mask.sum(axis=0)[:, None]},
            logits=lambda state, x: -((x[:, None] - state["means"]) ** 2).sum(axis=2),
        )

    return pll_jax.MethodDefinition("mine", build, config=pll_jax.BaseConfig(), **options)


def test_an_object_works_in_worker_processes():
    grid = {"settings__scaling": ["standard", "none"]}
    classifier = pll_jax.PartialLabelClassifier(nearest_mean())
    search = GridSearchCV(classifier, grid, cv=2, n_jobs=2, error_score="raise")
    assert search.fit(DATA.features, DATA.candidates).best_score_ > 0.8


def test_an_object_goes_wherever_a_name_does(tmp_path):
    mine = nearest_mean(grid={"scaling": ["standard", "none"]})
    result = pll_jax.compare(DATA, [mine, "plknn"], grids={"plknn": {}}, folds=2)
    assert len(result.metrics["methods"]["mine"]["selection_scores"]) == 2
    model = pll_jax.fit(DATA, mine, budget=2, output_dir=tmp_path)
    for again in (
        pll_jax.fit(DATA, mine, budget=2, output_dir=tmp_path),
        pll_jax.load_model(tmp_path, method=mine),
        pll_jax.PartialLabelClassifier.load(tmp_path, method=mine).model_,
    ):
        np.testing.assert_array_equal(again.logits(DATA.features), model.logits(DATA.features))
    with pytest.raises(InputError, match=r"a model of 'mine'.*method=definition"):
        pll_jax.load_model(tmp_path)
    with pytest.raises(InputError, match="revision is 1 there and 2 here"):
        pll_jax.fit(DATA, nearest_mean(grid=mine.grid, revision=2), budget=2, output_dir=tmp_path)


def test_an_error_in_a_users_method_keeps_its_traceback(caplog):
    def faulty_build(config, task):
        return {}["weights"]

    faulty = pll_jax.MethodDefinition("faulty", faulty_build)
    with pytest.raises(KeyError) as raised:
        pll_jax.fit(DATA, faulty)
    assert raised.traceback[-1].name == "faulty_build"
    with caplog.at_level(logging.WARNING):
        pll_jax.compare(DATA, [faulty], folds=2)
    assert "in faulty_build" in caplog.text
