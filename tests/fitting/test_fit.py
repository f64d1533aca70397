import contextlib
import dataclasses
import json
import os
from pathlib import Path

import numpy as np
import pytest

import pll_jax
from pll_jax import InputError
from pll_jax._base.errors import BusyError
from pll_jax.fitting.folders import claim
from pll_jax.models import model_file
from tests.helpers import blobs, contents, run_python

DATASET = blobs()
SETTINGS = {"hidden": 8, "epochs": 30, "learning_rate": 0.03}


def fit(dataset=DATASET, **options):
    return pll_jax.fit(dataset, "supervised", **{"settings": SETTINGS} | options)


@pytest.fixture(scope="module")
def model():
    return fit()


def test_every_public_name_resolves():
    assert all(getattr(pll_jax, name) is not None for name in pll_jax.__all__)


def test_predictions(model):
    probabilities = model.predict_proba(DATASET.features)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    assert np.mean(probabilities.argmax(axis=1) == DATASET.labels) > 0.95
    only_last = np.tile([0, 0, 0, 1], (len(DATASET), 1))
    assert set(model.predict(DATASET.features, candidates=only_last)) == {3}
    many = np.tile(DATASET.features, (11, 1))
    np.testing.assert_allclose(model.predict_proba(many)[-200:], probabilities, atol=1e-5)


def test_misuse_of_a_model_is_named(model):
    with pytest.raises(InputError, match=r"shape \(rows, 6\), not \(200, 5\)"):
        model.predict(DATASET.features[:, :5])
    with pytest.raises(InputError, match="supervised model has no encode"):
        model.encode(DATASET.features)


def test_a_method_needs_its_supervision():
    with pytest.raises(InputError, match="no true labels"):
        fit(dataclasses.replace(DATASET, labels=None))
    with pytest.raises(InputError, match="no candidate sets"):
        pll_jax.fit(DATASET.with_candidates(None), "causalpll")


def test_a_saved_model_comes_back_whole(model, tmp_path):
    model.save(tmp_path / "saved.npz")
    loaded = pll_jax.load_model(tmp_path / "saved.npz")
    np.testing.assert_array_equal(loaded.logits(DATASET.features), model.logits(DATASET.features))
    np.testing.assert_array_equal(loaded.history["loss"], model.history["loss"])
    assert (loaded.config, loaded.class_names) == (model.config, model.class_names)
    with pytest.raises(InputError, match="exists already"):
        model.save(tmp_path / "saved.npz")


def test_damage_to_a_model_file_is_refused_or_harmless(model, tmp_path):
    path = tmp_path / "model.npz"
    model.save(path)
    whole, expected = path.read_bytes(), model.logits(DATASET.features)
    outcomes = set()
    for at in range(0, len(whole), 41):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            try:
                loaded = pll_jax.load_model(path)
            except InputError as error:
                outcomes.add(str(error))
            else:
                np.testing.assert_array_equal(loaded.logits(DATASET.features), expected)
    assert outcomes == {f"{path} is damaged, or is not a pll-jax model."}


def test_a_damaged_header_of_a_large_array_is_refused(tmp_path):
    path = tmp_path / "model.npz"
    model_file.write_model_file(path, {}, {"large": np.zeros((2000, 6))})
    path.write_bytes(path.read_bytes().replace(b"(2000, 6)", b"(2000, 6|"))
    with pytest.raises(InputError, match="damaged"):
        pll_jax.load_model(path)


def test_pickles_and_later_formats_are_refused(model, tmp_path, monkeypatch):
    np.savez(tmp_path / "pickle.npz", description=np.array([{}], object))
    with pytest.raises(InputError, match="not a pll-jax model"):
        pll_jax.load_model(tmp_path / "pickle.npz")
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 3)
        model.save(tmp_path / "model.npz")
    with pytest.raises(InputError, match=r"format version 3.*Upgrade"):
        pll_jax.load_model(tmp_path)


def test_a_folder_belongs_to_one_run(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    first = fit(output_dir=tmp_path)
    before = contents(tmp_path)
    assert json.loads(before[tmp_path / "run.json"])["format_version"] == 2
    assert fit(output_dir=tmp_path).train_seconds == first.train_seconds
    with pytest.raises(InputError, match="seed is 0 there and 1 here"):
        fit(output_dir=tmp_path, seed=1)
    with pytest.raises(InputError, match="other data: its features"):
        fit(blobs(seed=1), output_dir=tmp_path)
    assert contents(tmp_path) == before


def test_a_folder_with_foreign_results_is_left_alone(tmp_path):
    (tmp_path / "metrics.json").write_text("{}")
    with pytest.raises(InputError, match=r"such as metrics\.json"):
        fit(output_dir=tmp_path)
    assert len(contents(tmp_path)) == 1


def test_a_folder_has_one_writer(tmp_path):
    with claim(tmp_path, {}), pytest.raises(InputError, match="Another process"):
        claim(tmp_path, {}).__enter__()


def test_a_folder_that_another_worker_takes_first_is_no_foreign_one(tmp_path, monkeypatch):
    """The other worker fills the folder between this one's look for run.json and for results."""
    glob, others = Path.glob, [claim(tmp_path, {"seed": 0})]

    def glob_after_the_other(folder, pattern):
        if others:
            with contextlib.suppress(BusyError), others.pop():
                pass
        return glob(folder, pattern)

    monkeypatch.setattr(Path, "glob", glob_after_the_other)
    with claim(tmp_path, {"seed": 0}) as folder:
        assert (folder / "run.json").exists()
    assert not others


def test_a_file_that_appears_during_a_save_is_not_replaced(model, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: (tmp_path / "model.npz").write_text("theirs"))
    with pytest.raises(InputError, match="exists already"):
        model.save(tmp_path / "model.npz")
    assert list(contents(tmp_path).values()) == [b"theirs"]


def test_a_grid_goes_on_after_a_point_that_diverges(caplog):
    settings, grid = {"hidden": 8, "epochs": 30}, {"learning_rate": [1e30, 0.03]}
    assert fit(settings=settings, grid=grid).config.learning_rate == 0.03
    assert "failed. Training stopped" in caplog.text


def test_a_fit_on_arrays_loads_no_reader_and_changes_no_hook():
    script = """if True:
        import sys
        hook = sys.unraisablehook
        import pll_jax
        assert not [name for name in sys.modules if name.startswith(("pll_jax.d", "pll_jax.m"))]
        x, mask = [[0.0], [1.0]], [[True, False], [False, True]]
        pll_jax.fit(pll_jax.Dataset(x, mask), "plknn").predict(x)
        assert "pandas" not in sys.modules
        pll_jax.PartialLabelClassifier("plknn").fit(x, mask).predict(x)
        heavy = {"pll_jax.reading", "tokenizers", "h5py", "python_calamine", "safetensors", "PIL"}
        assert (heavy & sys.modules.keys(), sys.unraisablehook) == (set(), hook), sys.modules.keys()
    """
    run_python("-c", script)


def test_a_name_is_registered_once():
    with pytest.raises(InputError, match="registered already"):
        pll_jax.register_method("causalpll", lambda config, task: None)


def test_a_reused_model_says_so_and_a_damaged_one_is_rebuilt(tmp_path, caplog):
    expected = fit(output_dir=tmp_path).logits(DATASET.features)
    assert not caplog.text
    fit(output_dir=tmp_path)
    assert "Reused 1 finished model" in caplog.text
    (tmp_path / "model.npz").write_bytes(b"PK")
    np.testing.assert_array_equal(fit(output_dir=tmp_path).logits(DATASET.features), expected)
    assert "model.npz is damaged" in caplog.text
    assert (tmp_path / "model.damaged").read_bytes() == b"PK"
