import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import pll_jax
from pll_jax import InputError, PartialLabelClassifier
from tests.helpers import blobs

DATA = blobs(120)
NAMES = np.array(["ant", "bee", "cow", "doe"])
SETS = [set(NAMES[row].tolist()) for row in DATA.candidates]
FRAME = pd.DataFrame(DATA.features, columns=list("abcdef")).assign(kind=["p", "q", None] * 40)
FRAME.loc[3, "a"] = np.nan


def nearest_mean(_config, _task):
    """A method that compiles in no time."""

    def fit(_key, features, candidates, _hyper):
        weights = np.asarray(candidates) + 1e-9
        return {
            "means": weights.T
            @ np.asarray(features).reshape(len(weights), -1)
            / weights.sum(0)[:, None]
        }

    def logits(state, features):
        return -((features.reshape(len(features), 1, -1) - state["means"]) ** 2).sum(axis=2)

    return pll_jax.Solver(fit=fit, logits=logits)


@pytest.fixture(autouse=True)
def _registered():
    pll_jax.register_method("nearest_mean", nearest_mean, config=pll_jax.BaseConfig())


@pytest.fixture(scope="module")
def fitted():
    return PartialLabelClassifier("plknn", folds=3).fit(FRAME, SETS)


def test_scikit_learns_checks():
    results = check_estimator(PartialLabelClassifier("logistic"), on_skip=None, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(result["status"] == "passed" for result in results) > 45


def test_it_predicts_labels_and_recovers_the_true_ones(fitted):
    assert fitted.classes_.tolist() == NAMES.tolist()
    predictions = fitted.predict(FRAME)
    assert np.mean(predictions == NAMES[DATA.labels]) > 0.9
    assert fitted.score(FRAME, SETS) == np.mean(
        [p in s for p, s in zip(predictions, SETS, strict=True)]
    )
    assert fitted.score(FRAME, NAMES[DATA.labels]) == np.mean(predictions == NAMES[DATA.labels])
    assert fitted.score(FRAME, ["elk"] * 120) == 0
    assert np.mean(fitted.posterior_.argmax(axis=1) == DATA.labels) > 0.9
    np.testing.assert_allclose((fitted.posterior_ * DATA.candidates).sum(axis=1), 1)


def test_new_rows_candidates_restrict_the_prediction(fitted):
    wrong = NAMES[(DATA.labels + 1) % 4]
    assert fitted.predict(FRAME, candidates=[{w, "elk"} for w in wrong]).tolist() == wrong.tolist()
    assert not fitted.predict_proba(FRAME, candidates=DATA.candidates)[~DATA.candidates].any()
    with pytest.raises(InputError, match="knows none of the candidates"):
        fitted.predict(FRAME, candidates=["elk"] * 120)


def test_columns_are_matched_by_name(fitted):
    shuffled = FRAME.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1)
    np.testing.assert_array_equal(fitted.predict_proba(shuffled), fitted.predict_proba(FRAME))
    with pytest.raises(InputError, match=r"lacks 1 column .*: b\."):
        fitted.predict(FRAME.drop(columns="b"))


def test_sparse_features_and_images():
    images = np.clip(14 * DATA.features, 0, 255).astype(np.uint8).reshape(-1, 2, 3)
    for features in (scipy.sparse.csr_array(DATA.features), images):
        classifier = PartialLabelClassifier("nearest_mean").fit(features, DATA.candidates)
        assert classifier.score(features, DATA.labels) > 0.9
    assert classifier.model_.task.pixels


@pytest.mark.parametrize("criterion", ["covering_rate", "approximated_accuracy", "calibrated_loss"])
def test_a_grid_search_needs_no_true_labels(criterion):
    pipeline = make_pipeline(StandardScaler(), PartialLabelClassifier("plknn"))
    grid = {"partiallabelclassifier__settings": [{"neighbours": 1}, {"neighbours": 10}]}
    scorer = pickle.loads(pickle.dumps(pll_jax.candidate_scorer(criterion)))
    search = GridSearchCV(pipeline, grid, scoring=scorer, cv=2, error_score="raise")
    search.fit(DATA.features, pll_jax.CandidateEncoder().fit_transform(SETS))
    assert search.best_index_ == 1


def test_it_comes_back_whole_from_a_file(fitted, tmp_path):
    fitted.save(tmp_path / "model.npz")
    for loaded in (PartialLabelClassifier.load(tmp_path), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(loaded.predict_proba(FRAME), fitted.predict_proba(FRAME))
        assert loaded.get_params() == fitted.get_params()
        assert loaded.explanation_ == fitted.explanation_
        assert loaded.feature_names_in_.tolist() == FRAME.columns.tolist()
    with pytest.raises(InputError, match="exists already"):
        fitted.save(tmp_path / "model.npz")


def test_labels_keep_their_types_in_a_file(tmp_path):
    classes = [1, "1", (2, "x"), 2.0]
    classifier = PartialLabelClassifier("nearest_mean", classes=classes)
    classifier.fit(DATA.features, DATA.candidates).save(tmp_path / "model.npz")
    assert list(map(repr, PartialLabelClassifier.load(tmp_path).classes_)) == list(
        map(repr, classes)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "Upgrade"),
        ({"members": [{}]}, "damaged"),
        ({"estimator": 1}, "damaged"),
    ],
)
def test_a_newer_or_altered_file_is_refused(fitted, tmp_path, change, message):
    fitted.save(tmp_path / "good.npz")
    with np.load(tmp_path / "good.npz") as file:
        arrays = dict(file)
    text = json.dumps(json.loads(bytes(arrays["description"])) | change)
    np.savez(tmp_path / "bad.npz", **arrays | {"description": np.frombuffer(text.encode(), "u1")})
    with pytest.raises(InputError, match=message):
        PartialLabelClassifier.load(tmp_path / "bad.npz")


def test_the_supervised_method_refuses_ambiguous_rows():
    with pytest.raises(InputError, match="needs one label a row"):
        PartialLabelClassifier("supervised").fit(DATA.features, SETS)


def test_no_column_of_a_frame_is_dropped_silently():
    classifier = PartialLabelClassifier("nearest_mean")
    typed = FRAME.assign(a=FRAME.a.astype(object).fillna("?").astype(str))
    with pytest.warns(UserWarning, match="Left out name"):
        classifier.fit(typed.assign(name=[f"bird {row}" for row in range(120)]), SETS)
    np.testing.assert_allclose(
        classifier.predict_proba(typed), classifier.predict_proba(FRAME), atol=1e-4
    )
    with pytest.raises(InputError, match="'b' must hold numbers"):
        classifier.fit(FRAME.assign(b=["about 3", *FRAME.b[1:]]), SETS)


def test_a_search_can_vary_one_setting_and_keeps_the_others():
    classifier = PartialLabelClassifier("plknn", settings=(given := {"scaling": "root"}))
    search = GridSearchCV(classifier, {"settings__neighbours": [60, 5]}, cv=2, error_score="raise")
    config = search.fit(DATA.features, DATA.candidates).best_estimator_.model_.config
    assert (config.neighbours, config.scaling, given) == (5, "root", {"scaling": "root"})


def test_unsorted_classes_keep_their_columns_and_warn_of_scikit_learns_order():
    with pytest.warns(UserWarning, match=r"log loss.*sorted\(classes\)"):
        unsorted = PartialLabelClassifier("nearest_mean", classes=[2, 0, 1, 3]).fit(
            DATA.features, DATA.labels
        )
    plain = PartialLabelClassifier("nearest_mean").fit(DATA.features, DATA.labels)
    expected = plain.predict_proba(DATA.features)[:, [2, 0, 1, 3]]
    np.testing.assert_allclose(unsorted.predict_proba(DATA.features), expected, atol=1e-6)


@pytest.mark.parametrize("names", [NAMES, np.array([1, 2, 3, 4])])
def test_classes_other_than_ranks_work_in_cross_val_predict(names):
    def probabilities(classes):
        classifier, y = PartialLabelClassifier("nearest_mean", classes=classes), names[DATA.labels]
        return cross_val_predict(classifier, DATA.features, y, cv=2, method="predict_proba")

    np.testing.assert_array_equal(probabilities(names.tolist()), probabilities(None))
    with pytest.raises(InputError, match=r"sorted\(classes\)"):
        probabilities(names[::-1].tolist())
