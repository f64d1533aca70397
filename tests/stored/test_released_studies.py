"""The studies and fits that the last release of format 1 stored are reused, whole."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import pll_jax
from tests.stored import write_runs, write_studies
from tests.stored.write_studies import ENCODER, TABLE


@pytest.fixture
def stored(tmp_path):
    with zipfile.ZipFile(write_studies.ARCHIVE) as archive:
        archive.extractall(tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    return tmp_path, write_runs.blobs(tmp_path), expected


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    for module in ("workflows.study", "report.comparison"):
        monkeypatch.setattr(f"pll_jax.{module}.analyse", lambda *_: [])


def test_a_sweep_is_reused_except_where_nothing_tells_what_the_users_loss_was(stored, caplog):
    folder, data, expected = stored
    models = len(list(folder.glob("sweep/**/*.npz")))
    seconds = write_studies.sweep(data, folder / "sweep", sign=-1).results["seconds"]
    assert "Trained 2 cells and reused 2." in caplog.text
    # No second training would take the very same time.
    assert (seconds == expected["sweep"]).mean() == 0.5
    assert len(list(folder.glob("sweep/**/*.npz"))) > models  # The old cells are still there.


@pytest.mark.parametrize("name", ["seeds", "grown"])
def test_a_comparison_of_several_seeds_is_reused_under_its_paths(stored, name):
    folder, data, expected = stored
    found = write_studies.compare(data, folder / name, [0, 1]).metrics["methods"]["plknn"]
    for key in ("train_seconds", "fold_accuracies"):
        assert found[key] == expected[name][key]
    assert pll_jax.load_model(folder / name / "methods/plknn/seed-1/models/fold-0.npz")


def test_seeds_that_trained_together_go_on(stored, capsys):
    folder, data, expected = stored
    found = write_studies.compare_on_a_split(data, folder / "together").metrics["methods"]["proden"]
    assert "2 seeds: resuming after epoch 3" in capsys.readouterr().err
    assert found["seed_accuracies"] == expected["together"]["seed_accuracies"]


@pytest.mark.parametrize("has_data", [True, False])
def test_the_papers_cells_are_reused(stored, has_data, caplog):
    folder = stored[0]
    (then,) = json.loads((folder / "papers/cells.json").read_text())["cells"].values()
    options = {"methods": ["plknn"], "data_dir": folder, "report_only": not has_data}
    pll_jax.reproduce(["mgpll_3"], output_dir=folder / "papers", **options)
    assert "Trained 0 cells and reused 1." in caplog.text
    now = pd.read_csv(folder / "papers/results.csv")["test_accuracy"]
    assert now.tolist() == then["fold_accuracies"]


def test_a_fit_by_another_model_of_votes_opens_but_is_not_reused(stored):
    assert len(pll_jax.load_model(stored[0] / "votes").training_rows.annotators) == 2
    with pytest.raises(pll_jax.InputError, match="vote_model_revision is None there"):
        write_studies.fit_votes(stored[0] / "votes")


def test_a_calibrated_model_with_an_encoder_predicts_the_same(stored):
    folder, _, expected = stored
    write_studies.move_encoder(folder / "encoded.npz", ENCODER, folder / "encoder")
    estimator = pll_jax.PartialLabelClassifier.load(folder / "encoded.npz")
    table = estimator.model_.predict_table(TABLE, probabilities=True, coverage=0.8)
    then = pd.DataFrame(expected["encoded"])
    pd.testing.assert_frame_equal(table, then, atol=1e-3, check_dtype=False)
    np.testing.assert_array_equal(estimator.posterior_.max(axis=1), expected["posterior"])
    assert len(estimator.annotators_) == 2
