"""Ensembles on synthetic votes: audits, and the votes on new rows."""

import numpy as np
import pandas as pd
import pytest

import pll_jax
from tests.labels.synthetic import reviewed, voter, votes_of

ROWS = 150
QUICK = {"budget": 1, "folds": 2, "progress": False}
TRUTH = np.arange(ROWS) % 3


@pytest.fixture(scope="module")
def given():
    rng = np.random.default_rng(0)
    columns = [voter(TRUTH, skill, rng, 3) for skill in (0.95, 0.85, 0.7, 0.35)]
    return rng.normal(size=(ROWS, 2)), columns


def test_an_audits_answers_reach_no_held_out_logits(given, tmp_path):
    def fit(answers, folder=None):
        rows = reviewed(votes_of(given[1], 3), answers, range(40))
        dataset = pll_jax.Dataset(given[0], **rows)
        return pll_jax.fit(dataset, "plknn", output_dir=folder, **QUICK).training_rows

    true, false = fit(TRUTH, tmp_path), fit((TRUTH + 1) % 3)
    np.testing.assert_array_equal(true.logits, false.logits)
    assert false.right_labels["high"] < 0.6 < true.right_labels["low"]
    assert pll_jax.load_model(tmp_path).training_rows.right_labels == true.right_labels


def test_new_votes_count_by_their_number_and_their_annotator(given, tmp_path):
    names, annotators = np.array(["cat", "dog", "fox"]), [f"annotator_{at}" for at in "abcd"]
    table = pd.DataFrame(dict(zip(annotators, names[given[1]], strict=True))).assign(
        x=given[0][:, 0]
    )
    fit = pll_jax.fit_file(table, "plknn", output_dir=tmp_path, **QUICK)
    assert fit.model.search["vote_model"] == "people"
    votes = [["cat", "cat", "cat", "dog"], ["dog", "dog", "dog", "cat"]]
    votes += [["cat", None, None, "dog"], ["dog", None, None, "cat"]]
    new = pd.DataFrame(votes, columns=annotators).assign(x=0.0)
    known, unknown = (
        pll_jax.load_model(path).predict_table(new, use_candidates=True)
        for path in (tmp_path, tmp_path / "model.npz")
    )
    assert known["prediction"].tolist() == ["cat", "dog", "cat", "dog"]
    assert unknown["prediction"][:2].tolist() == ["cat", "dog"]
    assert unknown["confidence"][2:].max() < 0.6 < known["confidence"].min()
    with np.load(tmp_path / "model.npz") as file:
        assert not {"state:votes:table", "state:votes:annotators"} & set(file)
