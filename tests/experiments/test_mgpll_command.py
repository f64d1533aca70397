import json

import numpy as np
import pytest
import scipy.io

import pll_jax
from tests.helpers import blobs, contents, run_script

DATASET = blobs(90)
FLAGS = ["--dataset=fgnet", "--folds=3", "--epochs=40", "--set=mgpll.predictor_hidden=32"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with a small stand-in for FG-NET, and a finished run in `full`."""
    folder = tmp_path_factory.mktemp("mgpll")
    variables = {"data": DATASET.features, "partial_target": DATASET.candidates.T}
    scipy.io.savemat(folder / "FG-NET.mat", variables | {"target": np.eye(4)[DATASET.labels].T})
    stdout, _ = command(folder, "--output_dir=full")
    assert "Test accuracy" in stdout
    assert "MAE3" in stdout
    return folder


def command(home, *flags, status=0):
    return run_script("mgpll", *FLAGS, "--data_dir=.", *flags, cwd=home, status=status)


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_what_a_run_leaves(home):
    folder, metrics = home / "full", metrics_in(home / "full")
    assert metrics["test_accuracy"] == pytest.approx(np.mean(metrics["fold_accuracies"]))
    assert metrics["test_accuracy"] > 0.85
    assert {"test_accuracy_std", "mae3", "mae5", "mean_candidates", "config"} <= metrics.keys()
    best = np.argmax(metrics["selection_scores"], axis=0)
    assert metrics["selected"] == [metrics["grid"][point] for point in best]
    np.testing.assert_array_equal(np.load(folder / "candidates.npy"), DATASET.candidates)
    test = DATASET.take(np.load(folder / "folds.npy") == 1)
    model = pll_jax.load_model(folder / "models" / "fold-1.npz")
    assert np.mean(model.predict(test.features) == test.labels) == metrics["fold_accuracies"][1]
    assert "wasserstein_n,wasserstein_x" in (folder / "history.csv").read_text()
    for figure in ("curves", "label_noise"):
        assert (folder / f"{figure}.png").read_bytes().startswith(b"\x89PNG")


def test_an_ablation_takes_the_settings_of_the_full_model(home):
    _, stderr = command(home, "--ablation=cls", "--selected_by=full", "--output_dir=cls")
    assert "selection" not in stderr
    assert metrics_in(home / "cls")["selected"] == metrics_in(home / "full")["selected"]
    assert "generation" not in (home / "cls" / "history.csv").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--folds=91"], "number of rows, 90, not 91"),
        (["--r=4"], "r must be below the number of classes, 4, not 4"),
        (["--dataset=lost"], "lost.mat is not in"),
        (["--selected_by=full", "--seed=1"], "seed is 0 there and 1 here"),
        (["--output_dir=full", "--objective=paper"], "objective is 'stable' there and 'paper'"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(home, flags, message):
    before = contents(home)
    (error,) = command(home, *flags, status=2)[1].splitlines()
    assert message in error
    assert contents(home) == before
