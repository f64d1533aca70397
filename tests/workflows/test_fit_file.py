"""What the commands do, from Python; and what a finished folder is worth."""

import dataclasses
import shutil

import numpy as np
import pandas as pd
import pytest

import pll_jax
from pll_jax import InputError
from pll_jax.cli.main import main
from pll_jax.methods import logistic, plknn
from tests.helpers import blobs, contents

QUICK = {"method": "plknn", "budget": 1, "folds": 2, "progress": False}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("birds")
    main(["sample", str(home / "birds.csv"), "--rows=60"])
    assert not fit(home).reused
    return home


@pytest.fixture
def home(original, tmp_path):
    return shutil.copytree(original, tmp_path / "home")


def fit(home, **options):
    return pll_jax.fit_file(home / "birds.csv", **QUICK | {"output_dir": home / "model"} | options)


def rename_a_category(home):
    (home / "birds.csv").write_text((home / "birds.csv").read_text().replace("wood", "woods"))


def revise(module, monkeypatch):
    monkeypatch.setattr(module, "DEFINITION", dataclasses.replace(module.DEFINITION, revision=2))


def test_the_command_and_the_function_make_the_same_fit(home, monkeypatch, capsys):
    monkeypatch.chdir(home)
    main(["fit", "birds.csv", "--method=plknn", "--budget=1", "--folds=2", "--output_dir=model"])
    assert "reused" in capsys.readouterr().out
    before, result = contents(home), fit(home, output_dir=None)
    assert contents(home) == before
    marks = ["outside_candidates", "checked", "audit"]
    stored = pd.read_csv("model/labels.csv", dtype=dict.fromkeys(marks, str))
    stored[marks] = stored[marks].fillna("")
    pd.testing.assert_frame_equal(result.labels, stored, atol=1e-4, check_dtype=False)


def test_a_loaded_model_takes_the_table_that_it_was_fitted_on(home, tmp_path, capsys):
    model, frame = pll_jax.load_model(home / "model"), pd.read_csv(home / "birds.csv")
    expected = pll_jax.PartialLabelClassifier.load(home / "model").predict_proba(frame)
    model.save(tmp_path / "again.npz")
    encoded = pll_jax.load_dataset(home / "birds.csv").features
    for rows in (frame.iloc[:, ::-1], home / "birds.csv", encoded, pd.DataFrame(encoded)):
        np.testing.assert_array_equal(model.predict_proba(rows), expected)
    np.testing.assert_array_equal(
        pll_jax.load_model(tmp_path / "again.npz").predict_proba(frame), expected
    )
    with pytest.raises(InputError, match=r"lacks 1 column.*wing_mm"):
        model.predict(frame.drop(columns="wing_mm"))


def test_a_table_of_predictions_is_the_commands(home, monkeypatch):
    monkeypatch.chdir(home)
    main(["predict", "model", "birds.csv", "--use_candidates", "--probabilities", "--output=p.csv"])
    model, frame = pll_jax.load_model("model"), pd.read_csv("birds.csv")
    as_lists = frame.assign(candidates=frame.candidates.str.split("|"))
    for rows in ("birds.csv", frame, as_lists):
        table = model.predict_table(rows, use_candidates=True, probabilities=True)
        pd.testing.assert_frame_equal(table, pd.read_csv("p.csv"), atol=1e-4, check_dtype=False)


def test_a_renamed_category_is_other_data(home, monkeypatch):
    monkeypatch.chdir(home)
    command = ["fit", "birds.csv", "--method=plknn", "--budget=1", "--folds=2"]
    main(command)
    rename_a_category(home)
    with pytest.raises(InputError, match=r"other data: birds\.csv changed"):
        fit(home)
    main(command)
    assert len(list(home.glob("runs/*"))) == 2


def test_a_refusal_names_the_file_that_changed(home):
    ids = pd.read_csv(home / "birds.csv")["id"]
    votes = pd.DataFrame({"task": ids, "worker": "ann", "label": ["wren", "tit"] * 30})
    options = {"votes": home / "votes.csv", "output_dir": home / "voted"}
    votes.to_csv(home / "votes.csv", index=False)
    fit(home, **options)
    votes.assign(label=["tit", "wren"] * 30).to_csv(home / "votes.csv", index=False)
    with pytest.raises(InputError, match=r"other data: votes\.csv changed"):
        fit(home, **options)
    with pytest.raises(InputError, match=r"it read birds\.csv, and not birds\.csv, votes\.csv"):
        fit(home, votes=home / "votes.csv")


def test_a_method_that_is_its_rows_says_so_when_it_is_saved(home, tmp_path, caplog):
    model = fit(home).model
    assert "model.npz holds training rows or near copies, as every model of plknn" in caplog.text
    model.save(tmp_path / "shared.npz")
    assert "shared.npz holds training rows" in caplog.text


def test_a_corrected_method_does_not_get_the_stale_model(home, tmp_path, monkeypatch):
    def fit_auto():
        settings = {"budget": 1, "folds": 2, "embeddings": True}
        pll_jax.fit(blobs(20), "auto", settings=settings, output_dir=tmp_path / "auto")

    fit_auto()
    revise(plknn, monkeypatch)
    revise(logistic, monkeypatch)  # One of auto's trials.
    with pytest.raises(InputError, match="revision is 1 there and 2 here"):
        fit(home)
    with pytest.raises(InputError, match="revision is 2 there and 3 here"):
        fit_auto()


@pytest.mark.parametrize("name", ["model.npz", "training_rows.npz", "labels.csv"])
@pytest.mark.parametrize("is_gone", [True, False], ids=["gone", "cut off"])
def test_a_damaged_result_is_rebuilt_and_named(home, caplog, name, is_gone):
    path, frame = home / "model" / name, pd.read_csv(home / "birds.csv")
    labels, logits = (home / "model" / "labels.csv").read_bytes(), fit(home).model.logits(frame)
    caplog.clear()
    path.unlink() if is_gone else path.write_bytes(path.read_bytes()[:500])
    assert fit(home).reused == (name == "labels.csv")
    assert str(path) in caplog.text
    assert (home / "model" / "labels.csv").read_bytes() == labels
    np.testing.assert_array_equal(pll_jax.load_model(home / "model").logits(frame), logits)


def test_edited_labels_outlast_even_a_new_fit(home, caplog):
    path = home / "model" / "labels.csv"
    path.write_text(edited := path.read_text().replace("finch", "wren", 1))
    (home / "model" / "model.npz").unlink()
    fit(home)
    assert path.read_text() == edited
    assert "labels.csv differs" in caplog.text


def test_a_frame_is_read_as_its_file_is(tmp_path):
    data = blobs(60)
    pd.DataFrame(
        {
            "share": [f"{value:.0f}%" for value in 10 * data.features[:, 0]],
            "ringed": data.labels < 2,
            "site": [f"0{label % 2}" for label in data.labels],
            "candidates": [
                "|".join("abcd"[at] for at in np.flatnonzero(r)) for r in data.candidates
            ],
        }
    ).to_csv(path := tmp_path / "birds.csv", index=False)
    model = pll_jax.fit_file(path, categorical_columns="site", **QUICK).model
    np.testing.assert_array_equal(model.logits(pd.read_csv(path)), model.logits(path))
    pd.testing.assert_frame_equal(model.predict_table(pd.read_csv(path)), model.predict_table(path))


def test_a_shortened_table_is_kept_and_a_cut_report_is_written_again(home):
    paths = [home / "model" / name for name in ("labels.csv", "report.html")]
    whole = [path.read_bytes() for path in paths]
    for path in paths:
        path.write_bytes(path.read_bytes()[:500])
    assert fit(home).reused
    assert [path.read_bytes() for path in paths] == whole
    assert (home / "model" / "labels.damaged").read_bytes() == whole[0][:500]


def test_emptied_metrics_are_named_and_not_reused(home, caplog):
    (home / "model" / "metrics.json").write_text("{}")
    with pytest.raises(InputError, match=r"metrics\.json is damaged"):
        fit(home)
    assert "reused" not in caplog.text
