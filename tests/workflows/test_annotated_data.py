"""Whole fits of photos, text and synthetic votes, with tiny encoders of random weights."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pll_jax
from pll_jax import InputError, PartialLabelClassifier
from pll_jax.cli.main import main
from pll_jax.fitting import ensembles
from tests.features.tiny_encoders import write_image_encoder, write_text_encoder
from tests.helpers import blobs

ROWS = 90
NAMES = np.array(["blue", "green", "red"])
TRUTH = np.arange(ROWS) % 3
QUICK = {"budget": 1, "folds": 3, "progress": False}


def votes():
    """Everybody is wrong about the first row."""
    rng = np.random.default_rng(0)
    seen = np.r_[1, TRUTH[1:]]
    frame = pd.DataFrame(
        {
            f"annotator_{at}": NAMES[
                np.where(rng.random(ROWS) < skill, seen, rng.integers(0, 3, ROWS))
            ]
            for at, skill in enumerate([0.95, 0.8, 0.1], 1)
        }
    )
    frame.iloc[0] = ["green", None, None]
    return frame


def sentences():
    words = np.array(["aaa aa aaaa", "mm mmm mmmm", "zzzz zz zzz"])[TRUTH]
    return [f"<b> {text} {row}" for row, text in enumerate(words)]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    write_image_encoder(home / "eyes")
    write_text_encoder(home / "ears")
    (home / "photos").mkdir()
    for row, label in enumerate(TRUTH):
        pixels = rng.integers(0, 60, (40, 50 + row % 2, 3)) + 180 * np.eye(3)[2 - label]
        Image.fromarray(pixels.astype(np.uint8)).save(home / "photos" / f"{row:02}.png")
    table = votes().assign(photo=[f"photos/{row:02}.png" for row in range(ROWS)])
    table.assign(true_label=np.where(np.arange(ROWS) < 45, NAMES[TRUTH], "")).to_csv(
        home / "photos.csv", index=False
    )
    return home


def fit_photos(home, name, **options):
    options = QUICK | {"encoder": str(home / "eyes"), "output_dir": home / name} | options
    return pll_jax.fit_file(home / "photos.csv", **options)


@pytest.fixture(scope="module")
def photos(home):
    return fit_photos(home, "model", noise=0.1)


def test_votes_on_photos_give_labels_annotators_and_a_report(home, photos):
    assert (photos.labels["label"] == NAMES[TRUTH]).mean() > 0.97
    assert photos.labels.loc[0, ["label", "outside_candidates"]].tolist() == ["blue", "x"]
    assert photos.metrics["train_labels_recovered"] > 0.97  # Of the half that has true labels.
    annotators = pd.read_csv(home / "model" / "annotators.csv")
    assert annotators["accuracy"].is_monotonic_decreasing
    assert annotators["votes"].tolist() == [90, 89, 89]
    page = (home / "model" / "report.html").read_text()
    assert page.index("of the labels are right in the 45 rows") < page.index("<table")
    assert page.count("data:image/png") == 2
    assert not (home / "model" / "checkpoint").exists()
    assert fit_photos(home, "model", noise=0.1).reused
    loaded = PartialLabelClassifier.load(home / "model")
    assert (loaded.encoder, loaded.noise, loaded.annotators) == (str(home / "eyes"), 0.1, True)


def test_what_is_known_of_rows_and_people_stays_in_the_folder(home, photos, tmp_path):
    with np.load(home / "model" / "model.npz") as file:
        assert b"annotator_" not in bytes(file["description"])
        assert not [name for name, array in file.items() if ROWS in array.shape]
    alone = PartialLabelClassifier.load(home / "model" / "model.npz")
    assert (hasattr(alone, "posterior_"), len(alone.annotators_)) == (False, 0)
    whole = PartialLabelClassifier.load(home / "model")
    np.testing.assert_array_equal(whole.posterior_.max(axis=1), photos.labels["confidence"])
    pd.testing.assert_frame_equal(whole.annotators_, photos.annotators)
    new = pd.read_csv(home / "photos.csv")[:6].assign(photo=lambda t: f"{home}/" + t["photo"])
    for path in (home / "model", home / "model" / "model.npz"):
        table = pll_jax.load_model(path).predict_table(new, use_candidates=True)
        assert table["prediction"][1:].tolist() == NAMES[TRUTH[1:6]].tolist()
    whole.save(tmp_path / "again.npz")
    assert pll_jax.load_model(tmp_path / "again.npz").training_rows is None


def test_a_cut_off_table_of_annotators_is_written_again(home, photos):
    whole = (path := home / "model" / "annotators.csv").read_bytes()
    path.write_bytes(whole[:80])
    assert fit_photos(home, "model", noise=0.1).reused
    assert path.read_bytes() == whole


def test_the_stored_model_predicts_sets_for_a_folder_of_photos(home, photos, capsys):
    main(["predict", str(home / "model"), str(home / "photos"), "--coverage=0.9"])
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert table["prediction"].tolist() == NAMES[TRUTH].tolist()
    assert (table["prediction_set"].str.split("|").str[0] == table["prediction"]).all()
    paths = sorted((home / "photos").iterdir())
    np.testing.assert_array_equal(pll_jax.load_model(home / "model").predict(paths), TRUTH)


def test_corrected_rows_are_certain_in_the_next_fit(home, photos):
    labels = pd.read_csv(home / "model" / "labels.csv", dtype={"checked": str})
    labels.loc[1, "label"], labels.loc[2, "checked"] = "red", "x"
    labels.to_csv(home / "reviewed.csv", index=False)
    again = fit_photos(home, "second", corrections=home / "reviewed.csv").labels
    assert (
        again.loc[1:2, ["label", "confidence", "checked"]].values.tolist() == [["red", 1, "x"]] * 2
    )
    assert (again["checked"] == "x").sum() == 2


def test_true_labels_change_the_sets_only_on_request(home, photos):
    table = pd.read_csv(home / "photos.csv").assign(true_label=NAMES[(TRUTH + 1) % 3])
    table["photo"] = [str(home / path) for path in table["photo"]]
    options = QUICK | {"encoder": str(home / "eyes"), "noise": 0.1, "label_column": "true_label"}
    plain, asked = (
        pll_jax.fit_file(table, calibrate_on_labels=flag, **options).model for flag in (False, True)
    )
    np.testing.assert_array_equal(plain._state["thresholds"], photos.model._state["thresholds"])
    np.testing.assert_array_equal(plain.logits(table), asked.logits(table))
    assert plain.predict_sets(table).sum(axis=1).mean() < 1.2
    assert asked.predict_sets(table).sum(axis=1).mean() > 1.3  # These labels contradict the model.


def test_a_stopped_fit_goes_on_from_its_finished_trials(home, photos, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ensembles, "coverage_thresholds", stop)
    with pytest.raises(KeyboardInterrupt):
        fit_photos(home, "stopped", noise=0.1)
    monkeypatch.undo()
    fitted, build = [], pll_jax.Model.of
    monkeypatch.setattr(pll_jax.Model, "of", lambda *a: fitted.append(a[1]) or build(*a))
    pd.testing.assert_frame_equal(fit_photos(home, "stopped", noise=0.1).labels, photos.labels)
    assert fitted == ["logistic", "auto"]  # Only the final model, on all rows.


def test_without_weights_the_message_names_the_ways_out(home, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"88 MB.*--encoder=FOLDER.*--encoder=none"):
        fit_photos(home, "offline", encoder=None)
    model = fit_photos(home, "offline", encoder="none", method="plknn").model
    assert model.task.pixels


def test_the_report_shows_doubtful_sentences_as_text(home):
    table = votes().assign(text=sentences())
    fit = pll_jax.fit_file(table, encoder=str(home / "ears"), output_dir=home / "text", **QUICK)
    assert (fit.model.predict(sentences()) == TRUTH).mean() > 0.95
    doubtful = sentences()[fit.labels["review_order"].argmin()]
    assert doubtful.replace("<b>", "&lt;b&gt;") in (home / "text" / "report.html").read_text()


def test_the_estimator_joins_text_with_a_column_that_decides(home, tmp_path):
    X = pd.DataFrame({"text": np.random.default_rng(0).permutation(sentences()), "size": TRUTH})
    options = {"budget": 1, "folds": 3, "encoder": str(home / "ears"), "annotators": True}
    classifier = PartialLabelClassifier(**options).fit(X, votes())
    new = X.assign(text=sentences()[::-1])
    assert (classifier.predict(new) == NAMES[TRUTH]).mean() > 0.9
    assert classifier.annotators_["accuracy"].idxmin() == 2
    assert classifier.score(X, votes()) > 0.9
    few_and_wrong = pd.DataFrame({"ann": pd.Series(NAMES[(TRUTH[:9] + 1) % 3])}, index=range(ROWS))
    assert classifier.score(X, few_and_wrong) < 0.2
    classifier.save(tmp_path / "model.npz")
    loaded = PartialLabelClassifier.load(tmp_path / "model.npz")
    assert loaded.get_params() == classifier.get_params()
    np.testing.assert_array_equal(loaded.predict_sets(new), classifier.predict_sets(new))


def test_the_estimator_takes_sentences_alone_and_no_other_column(home):
    options = {"budget": 1, "folds": 3, "encoder": str(home / "ears")}
    classifier = PartialLabelClassifier(**options).fit(pd.Series(sentences(), name="text"), TRUTH)
    assert classifier.score(sentences(), TRUTH) > 0.95
    with pytest.raises(InputError, match="lacks 1 column"):
        classifier.predict(pd.DataFrame({"size": TRUTH}))


def test_rows_without_a_vote_keep_their_candidates():
    table = pd.DataFrame({"size": TRUTH + 0.5, "candidates": NAMES[TRUTH]})
    cast = pd.DataFrame({"task": range(1, 10), "worker": "ann", "label": NAMES[TRUTH[:9]]})
    fit = pll_jax.fit_file(table, votes=cast, **QUICK)
    assert (
        fit.labels["candidates"].tolist() == fit.labels["label"].tolist() == NAMES[TRUTH].tolist()
    )


def test_evaluate_encodes_too(home, capsys):
    flags = "--folds=2", "--budget=1", "--set=auto.folds=2", f"--encoder={home / 'eyes'}"
    main(["evaluate", str(home / "photos.csv"), *flags])
    assert float(capsys.readouterr().out.split("\nauto")[1].split()[0]) > 90


def test_a_model_without_held_out_rows_has_no_sets():
    model = pll_jax.fit(data := blobs(40), "plknn", progress=False)
    with pytest.raises(InputError, match="not calibrated"):
        model.predict_sets(data.features)
