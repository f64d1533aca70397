"""The release's stopped runs go on, its finished ones are reused, and a seed gives its model."""

import json
import os
import zipfile

import numpy as np
import pytest

import pll_jax
from pll_jax.cli.main import main
from tests.helpers import contents, run_script
from tests.stored import write_runs
from tests.stored.write_runs import ARCHIVE, FITS, STOPPED, STOPPED_AFTER

RESUMING = f"resuming after epoch {STOPPED_AFTER}"
# As a share of the largest value. Other CPU instructions move logits by less than 1e-5 of it.
TOLERANCE = 2e-4
# Each of the others compiles a program that no other test shares, so they run only on request.
ALWAYS = {*STOPPED, "mgpll_paper", "sure"}


@pytest.fixture
def folder(tmp_path):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.fixture
def data(folder):
    return write_runs.blobs(folder)


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_close(values, expected, name="logits", least=0.0):
    atol = max(TOLERANCE * np.abs(expected).max(), least)
    np.testing.assert_allclose(values, expected, rtol=0, atol=atol, err_msg=name)


def without_drift(history, config):
    """The last bias of MGPLL's feature critic has no gradient but rounding, which RMSProp scales up
    to whole steps. That moves one logged term and the total, and no other weight."""
    history = {term: np.array(values) for term, values in history.items()}
    if "adversarial_x" in history:
        history["loss"] -= config.alpha * history.pop("adversarial_x")
    return history


def assert_as_released(model, data, expected):
    assert_close(model.logits(data.features), expected["logits"])
    history = without_drift(model.history, model.config)
    for term, values in without_drift(expected["history"], model.config).items():
        # That one is a difference of nearly equal means, which rounding moves by 2e-8.
        assert_close(history[term], values, term, least=2e-7 if term == "wasserstein_x" else 1e-9)


def files(folder):
    return {path: content for path, content in contents(folder).items() if path.name != ".lock"}


@pytest.mark.parametrize("title", FITS)
def test_a_seed_gives_the_model_that_it_gave(title, data, expected):
    if title not in ALWAYS and not os.environ.get("PLL_JAX_ALL_METHODS"):
        pytest.skip("PLL_JAX_ALL_METHODS is not set")
    earlier = {"reconstruction_size": None} if title == "causalpll" else {}
    assert_as_released(write_runs.fit(data, title, earlier), data, expected[title])


@pytest.mark.parametrize("title", STOPPED)
def test_a_stopped_fit_goes_on(title, folder, data, expected, capsys):
    model = write_runs.fit(data, title, output_dir=folder / "fit" / title)
    assert RESUMING in capsys.readouterr().err
    assert_as_released(model, data, expected[title])


@pytest.mark.parametrize(("stage", "points_done"), [("selection", 1), ("folds", 3)])
def test_a_stopped_cross_validation_goes_on(stage, points_done, folder, data, expected, capsys):
    run, expected = folder / "cross_validate" / stage, expected["cross_validate"]
    # The stored scores are lowered, so that any which were computed again would stand out.
    for path in run.glob("checkpoint/selection-*.npy"):
        np.save(path, np.load(path) - 1)
    scores = np.array(expected["selection_scores"])
    scores[:points_done] -= 1

    result = write_runs.cross_validate(data, output_dir=run)
    assert RESUMING in capsys.readouterr().err
    assert_close(result.metrics["selection_scores"], scores, "selection_scores")
    assert result.metrics["selected"] == expected["selected"]
    assert result.folds.tolist() == expected["folds"]
    assert_close(result.logits, expected["logits"])


@pytest.mark.parametrize("flag", ["--output_dir={}", "--set=reconstruction_size=none"])
def test_a_stopped_experiment_goes_on(flag, folder, data, expected):
    before = set((folder / "runs").iterdir())
    (run,) = folder.glob("runs/causalpll-*")
    _, stderr = run_script("causalpll", *write_runs.EXPERIMENT, flag.format(run), cwd=folder)
    assert set((folder / "runs").iterdir()) == before
    assert RESUMING in stderr
    assert "test_accuracy" in json.loads((run / "metrics.json").read_text())
    assert_as_released(pll_jax.load_model(run), data, expected["experiment"])


def test_a_finished_fit_of_the_command_opens_and_is_left_as_it_is(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    before, (run,) = files(folder), folder.glob("runs/proden-*")
    with pytest.raises(SystemExit):
        main([*write_runs.COMMAND, f"--output_dir={run}"])
    assert "Its model still opens" in capsys.readouterr().err
    assert pll_jax.PartialLabelClassifier.load(run).posterior_.shape == (40, 5)
    assert files(folder) == before


def test_a_finished_comparison_is_reused(folder, data, expected):
    before = files(folder / "compare" / "methods").values()
    methods = write_runs.compare(data, output_dir=folder / "compare").metrics["methods"]
    assert sorted(files(folder / "compare" / "cells").values()) == sorted(before)
    for name, then in expected["compare"].items():
        # No second training would take the very same time.
        for key in ("train_seconds", "fold_accuracies", "selected"):
            assert methods[name][key] == then[key]
