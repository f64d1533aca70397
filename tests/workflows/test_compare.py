import dataclasses
import json

import jax
import numpy as np
import pytest
from scipy import stats

import pll_jax
from pll_jax import InputError
from pll_jax.methods import registry
from pll_jax.metrics.significance import paired_t_test
from tests.helpers import blobs, contents

DATASET = blobs(90)
CALLS = []


def first_class(config, task):
    def fit(key, features, candidates, hyper):
        CALLS.append(np.asarray(candidates))
        return {"scores": np.eye(task.num_classes)[0]}

    return pll_jax.Solver(fit=fit, logits=lambda state, x: 0 * x[:, :1] + state["scores"])


@pytest.fixture(autouse=True)
def own_methods(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    pll_jax.register_method("../first", first_class, config=pll_jax.BaseConfig())
    pll_jax.register_method("broken", lambda config, task: 1 / 0)
    CALLS.clear()


def compare(dataset=DATASET, methods=("plknn", "broken", "../first"), **options):
    options = {"folds": 3, "grids": {"plknn": {}}, "progress": False} | options
    return pll_jax.compare(dataset, methods, **options)


def test_methods_share_the_task_and_a_failure_stops_no_other(tmp_path):
    result = compare(output_dir=tmp_path / "run")
    knn, broken, first = result.metrics["methods"].values()
    assert broken == {"error": "ZeroDivisionError: division by zero"}
    alone = pll_jax.cross_validate(DATASET, "plknn", grid={}, folds=3, progress=False)
    assert knn["fold_accuracies"] == alone.metrics["fold_accuracies"]
    np.testing.assert_array_equal(np.load(tmp_path / "run" / "folds.npy"), alone.folds)
    np.testing.assert_array_equal(np.load(tmp_path / "run" / "candidates.npy"), DATASET.candidates)
    for fold, mask in enumerate(CALLS):
        np.testing.assert_array_equal(mask, DATASET.candidates[alone.folds != fold])
    p_value = stats.ttest_rel(knn["fold_accuracies"], first["fold_accuracies"]).pvalue
    assert knn["t_tests"] == {"../first": {"outcome": "win", "p_value": pytest.approx(p_value)}}
    assert first["t_tests"]["plknn"]["outcome"] == "loss"
    assert "failed: ZeroDivisionError" in str(result)
    assert "1/0/0" in result.to_markdown()
    assert (tmp_path / "run" / "comparison.tex").read_text() == result.to_latex()
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_finished_comparison_is_not_run_again_and_other_data_is_refused(tmp_path):
    compare(output_dir=tmp_path)
    before = contents(tmp_path)
    compare(output_dir=tmp_path)
    with pytest.raises(InputError, match="holds a run on other data"):
        compare(blobs(90, seed=1), output_dir=tmp_path)
    assert len(CALLS) == 3
    assert contents(tmp_path) == before
    assert json.loads(before[tmp_path / "metrics.json"])["methods"]["plknn"]["test_accuracy"] > 0.9


def test_a_test_split_is_used_with_a_search():
    dataset = dataclasses.replace(DATASET, test=blobs(40, seed=1))
    grids = {"plknn": {"neighbours": [90, 5]}}
    result = compare(dataset, ["plknn", "../first"], folds=None, grids=grids, seeds=[0, 1])
    knn, first = result.metrics["methods"].values()
    assert first["seed_accuracies"] == [0.25, 0.25]
    assert knn["test_accuracy"] > 0.9
    # Neither depends on the seed, so the two seeds are no sample.
    assert knn["t_tests"] == first["t_tests"] == {}
    assert "A t-test needs several folds" in str(result)


def test_seeds_that_change_a_score_are_paired():
    def guess(config, task):
        return pll_jax.Solver(
            fit=lambda key, *_: {"weights": jax.random.normal(key, (6, 4))},
            logits=lambda state, x: x @ state["weights"],
        )

    pll_jax.register_method("guess", guess, config=pll_jax.BaseConfig())
    dataset = dataclasses.replace(DATASET, test=blobs(40, seed=1))
    knn, random = (
        compare(dataset, ["plknn", "guess"], folds=None, seeds=range(4)).metrics["methods"].values()
    )
    expected = stats.ttest_rel(knn["seed_accuracies"], random["seed_accuracies"]).pvalue
    assert knn["t_tests"]["guess"]["p_value"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("state", "logits", "message"),
    [
        (np.ones(1), lambda _, x: x[:, :4], "must return a dict"),
        ({"w": np.ones(1)}, lambda _, x: x[:, :1], "logits of shape (30, 1), not (30, 4)"),
        ({"w": np.ones(1)}, lambda _, x: x[:, :4] * np.nan, "non-finite logits for rows 0, 1"),
    ],
)
def test_a_mistake_in_a_method_is_named_and_its_cure_takes_effect(state, logits, message, tmp_path):
    solver = pll_jax.Solver(fit=lambda *_: state, logits=logits)
    pll_jax.register_method("mine", lambda *_: solver, config=pll_jax.BaseConfig())
    options = {"methods": ["mine"], "grids": {}, "output_dir": tmp_path}
    assert message in compare(**options).metrics["methods"]["mine"]["error"]
    pll_jax.register_method("mine", first_class, config=pll_jax.BaseConfig())
    assert "error" not in compare(**options).metrics["methods"]["mine"]


def test_a_comparison_shows_the_latest_call_and_keeps_the_cells_of_all(tmp_path):
    compare(methods=["../first"], grids={}, output_dir=tmp_path)
    for neighbours in (3, 5):
        settings = {"plknn": {"neighbours": neighbours}}
        compare(methods=["plknn"], settings=settings, output_dir=tmp_path)
        (link,) = (tmp_path / "methods").iterdir()
        assert pll_jax.load_model(link / "models/fold-0.npz").config.neighbours == neighbours
    compare(methods=["../first"], grids={}, output_dir=tmp_path)
    assert (len(CALLS), len(list((tmp_path / "cells").iterdir()))) == (3, 3)


def test_a_users_own_report_is_not_replaced(tmp_path):
    (tmp_path / "report.md").write_text("mine")
    with pytest.raises(InputError, match=r"such as report\.md"):
        compare(output_dir=tmp_path)


def test_a_solver_refuses_before_the_search(monkeypatch, capsys):
    monkeypatch.setattr("pll_jax.methods._shared.ridge.MOST_ROWS", 59)
    result = compare(methods=["sure"], grids={}, progress=True)
    assert "too large for sure: it has 60" in result.metrics["methods"]["sure"]["error"]
    assert "selection" not in capsys.readouterr().err


def test_without_true_labels_the_covering_rate_is_compared():
    result = compare(dataclasses.replace(DATASET, labels=None))
    assert "Covering rate" in str(result)
    assert result.metrics["methods"]["plknn"]["t_tests"]["../first"]["outcome"] == "win"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["plknn", "shure"]}, "Did you mean 'sure'"),
        ({"methods": "plknn"}, "list of one or more names"),
        ({"settings": {"sure": {}}}, "method of this comparison 'sure'"),
        ({"settings": {"plknn": {"epochs": 1}}}, "Unknown setting 'epochs'"),
        ({"criterion": "training_loss", "grids": {}}, "plknn logs no loss"),
        ({"folds": 91}, "not 91"),
        ({"seeds": []}, "at least one seed"),
    ],
)
def test_bad_input_is_refused_before_any_work(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        compare(output_dir=tmp_path, **options)
    assert not contents(tmp_path)


def test_t_tests_on_worked_values():
    # Differences of 1, 2 and 3 give t = 12^0.5 on 2 degrees of freedom.
    assert paired_t_test([2, 4, 6], [1, 2, 3]) == ("tie", pytest.approx(1 - (12 / 14) ** 0.5))
    assert paired_t_test([1, 2, 3], [11, 13, 12]).outcome == "loss"
    assert paired_t_test([1, 2], [1, 2]) == ("tie", 1)
    assert paired_t_test([2, 3], [1, 2]) == ("win", 0)


def test_a_finished_run_that_lost_a_model_is_rebuilt(tmp_path, caplog):
    compare(methods=["../first"], grids={}, output_dir=tmp_path)
    (lost,) = tmp_path.glob("cells/*/models/fold-1.npz")
    lost.unlink()
    compare(methods=["../first"], grids={}, output_dir=tmp_path)
    assert f"lacks a whole {lost}" in caplog.text
    assert (len(CALLS), lost.exists()) == (3 + 1, True)
