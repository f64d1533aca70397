"""In this process, except where a new one is the point. PL-KNN stands in for slower methods."""

import csv
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pll_jax
from pll_jax import PartialLabelClassifier
from pll_jax.cli.main import main
from tests.helpers import blobs, contents, run_python

DATA = blobs(90)
NAMES = np.array(["=1+1", "<b>", "crow", "jay"])
QUICK = ["--method=plknn", "--budget=1", "--folds=3"]
TABLE = pd.DataFrame(DATA.features.round(3), columns=list("abcdef")).assign(
    ring=[f"{row:03}" for row in range(90)],
    nest_id=[f"n{row // 15}" for row in range(90)],
    site=["wood"] * 45 + ["field"] * 45,
    truth=NAMES[DATA.labels],
    candidates=["|".join(NAMES[row]) for row in DATA.candidates],
)
TABLE.loc[5, "candidates"], TABLE.loc[6, "a"] = "", np.nan


def run(capsys, *arguments, status=0):
    try:
        main(list(map(str, arguments)))
        code = 0
    except SystemExit as stop:
        code = stop.code
    output = capsys.readouterr()
    assert code == status, output.err
    return output.err if status else output.out


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("birds")
    TABLE.to_csv(home / "birds.csv", index=False)
    main(["fit", str(home / "birds.csv"), f"--output_dir={home / 'model'}", *QUICK])
    return home


def test_help_and_inspect_do_not_load_jax(home):
    code = f"""
import contextlib, sys
from pll_jax.cli.main import main
main(["inspect", {str(home / "birds.csv")!r}, "--json"])
with contextlib.suppress(SystemExit), contextlib.redirect_stdout(sys.stderr):
    main(["--help"])
assert not {{"jax", "sklearn"}} & sys.modules.keys()
"""
    stdout, stderr = run_python("-c", code)
    facts = json.loads(stdout)
    assert (facts["num_examples"], facts["num_features"], facts["num_classes"]) == (89, 7, 4)
    assert "pll-jax predict" in stderr


def test_fit_leaves_labels_to_review_and_a_report(home):
    rows = rows_of((home / "model" / "labels.csv").read_text())
    assert [row["ring"] for row in rows] == TABLE.ring.tolist()
    assert {row["label"] for row in rows} == {"'=1+1", "<b>", "crow", "jay"}
    assert np.mean([row["label"].lstrip("'") for row in rows] == TABLE.truth) > 0.9
    by_doubt = sorted(rows, key=lambda row: int(row["review_order"]))
    assert [row["confidence"] for row in by_doubt] == sorted(row["confidence"] for row in rows)
    for row in rows:
        assert (row["runner_up"] == "") == (row["candidates"] == row["label"])
    page = (home / "model" / "report.html").read_text()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert json.loads((home / "model" / "metrics.json").read_text())["train_labels_recovered"] > 0.9


def test_the_report_shades_the_expected_mix_ups_of_each_pair(home):
    page = (home / "model" / "report.html").read_text()
    depths = np.array(re.findall(r"--depth: ([\d.]+)", page), float).reshape(4, 4)
    posterior = pll_jax.load_model(home / "model").training_rows.posterior
    expected = posterior.T @ posterior * (1 - np.eye(4))
    np.testing.assert_allclose(depths, expected / max(expected.max(), 0.5), atol=0.01)


def test_true_labels_change_nothing_in_the_fit(home, tmp_path, capsys):
    TABLE.drop(columns="truth").to_csv(tmp_path / "blind.csv", index=False)
    run(capsys, "fit", tmp_path / "blind.csv", f"--output_dir={tmp_path / 'model'}", *QUICK)
    first, second = ((folder / "model" / "labels.csv").read_text() for folder in (home, tmp_path))
    assert first == second


def test_a_finished_fit_is_never_overwritten(home, capsys):
    before, command = contents(home), ["fit", home / "birds.csv", f"--output_dir={home / 'model'}"]
    assert "finished already" in run(capsys, *command, *QUICK)
    assert "other settings" in run(capsys, *command, *QUICK, "--seed=1", status=2)
    assert contents(home) == before


def test_a_new_process_predicts_the_same_from_shuffled_columns(home, tmp_path, capsys):
    TABLE.iloc[:, ::-1].rename(columns=str.upper).to_csv(tmp_path / "new.csv", sep=";", decimal=",")
    stdout, _ = run_python("-m", "pll_jax.cli", "predict", home / "model", tmp_path / "new.csv")
    here = run(capsys, "predict", home / "model", home / "birds.csv")
    assert stdout == here.replace("ring", "RING", 1)
    from_python = PartialLabelClassifier.load(home / "model").predict(TABLE)
    assert [row["prediction"].lstrip("'") for row in rows_of(here)] == from_python.tolist()


def test_predict_can_keep_to_the_candidates(home, tmp_path, capsys):
    TABLE.assign(candidates="JAY").to_csv(tmp_path / "new.csv", index=False)
    command = ["predict", home / "model", tmp_path / "new.csv", f"--output={tmp_path / 'out.csv'}"]
    run(capsys, *command, "--use_candidates", "--probabilities")
    assert {row["probability_jay"] for row in rows_of((tmp_path / "out.csv").read_text())} == {
        "1.0000"
    }
    assert "exists already" in run(capsys, *command, status=2)


def test_evaluate_keeps_groups_whole(home, tmp_path, capsys):
    flags = [
        "--methods=plknn",
        "--set=neighbours=5",
        "--set=scaling=root",
        "--group_column=nest_id",
    ]
    stdout = run(capsys, "evaluate", home / "birds.csv", *flags, f"--output_dir={tmp_path}")
    assert "Accuracy in percent, over 6 folds" in stdout
    assert "Covering rate" in stdout
    folds = pd.Series(np.load(tmp_path / "folds.npy"))
    assert folds.groupby(TABLE.nest_id).nunique().tolist() == [1] * 6


def test_a_folder_of_images(tmp_path, capsys):
    (folder := tmp_path / "photos").mkdir()
    for row in range(12):
        Image.new("L", (8, 6), 200 * (row % 2) + row).save(folder / f"{row:02}.png")
    lines = [f"{row:02}.png,{['dark', 'light'][row % 2]}{'|grey' * (row < 4)}" for row in range(12)]
    (folder / "list.csv").write_text("\n".join(["image,candidates", *lines]))
    run(capsys, "fit", folder, f"--output_dir={tmp_path / 'model'}", *QUICK)
    listed = rows_of(run(capsys, "predict", tmp_path / "model", folder))
    (folder / "list.csv").unlink()
    loose = rows_of(run(capsys, "predict", tmp_path / "model", folder))
    assert [row["prediction"] for row in listed] == ["dark", "light"] * 6
    assert [list(row.values()) for row in loose] == [list(row.values()) for row in listed]


def test_the_sample_is_read_as_it_was_meant(tmp_path, capsys):
    run(capsys, "sample", tmp_path / "birds.csv")
    facts = json.loads(run(capsys, "inspect", tmp_path / "birds.csv", "--json"))
    assert (facts["num_examples"], facts["num_features"], facts["num_classes"]) == (300, 5, 5)
    assert facts["notes"] == facts["warnings"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "COMMAND"),
        (["inspect", "absent.csv"], "absent.csv does not exist"),
        (["inspect", "birds.csv", "--jason"], "--jason"),
        (["fit", "birds.csv", "--method=sur"], "Did you mean 'sure'"),
        (["fit", "birds.csv", "--budget=0"], "budget must be"),
        (["predict", "birds.csv", "birds.csv"], "not a pll-jax model"),
        (["predict", "model", "model/labels.csv"], "lacks 7 columns"),
        (["sample", "birds.csv"], "exists already"),
    ],
)
def test_a_mistake_is_one_message(home, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(home)
    (line,) = run(capsys, *arguments, status=2).splitlines()
    assert message in line
    assert not (home / "runs").exists()


def test_a_failed_fit_leaves_its_folder_free(home, tmp_path, capsys):
    command = ["fit", home / "birds.csv", f"--output_dir={tmp_path}"]
    assert "needs one label a row" in run(capsys, *command, "--method=supervised", status=2)
    run(capsys, *command, *QUICK)


def test_every_entry_point_trains_the_same_model_from_the_same_options(tmp_path, capsys):
    table = TABLE[[*"abcdef", "candidates"]].assign(
        candidates=TABLE.candidates.str.replace("=1+1", "wren").mask(TABLE.index % 7 == 0, "")
    )
    table.to_csv(tmp_path / "all.csv", index=False)
    flags = ["--methods=logistic", "--budget=2", "--search_folds=2", "--noise=0.1", "--folds=2"]
    run(capsys, "evaluate", tmp_path / "all.csv", *flags, f"--output_dir={tmp_path / 'evaluated'}")
    evaluated = pll_jax.load_model(tmp_path / "evaluated/methods/logistic/models/fold-0.npz")
    assert (len(evaluated.search["trials"]), evaluated.search["noise"]) == (2, 0.1)

    rows = table[np.load(tmp_path / "evaluated/folds.npy") != 0]
    assert (rows.candidates == "").any()
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    seed, data = int(np.random.SeedSequence(0).generate_state(2)[0]), pll_jax.load_dataset(path)
    flags = ["--method=logistic", "--budget=2", "--folds=2", "--noise=0.1", f"--seed={seed}"]
    run(capsys, "fit", path, *flags, f"--output_dir={tmp_path / 'fitted'}")
    options = {"budget": 2, "folds": 2, "noise": 0.1}
    estimator = PartialLabelClassifier("logistic", random_state=seed, **options)
    for model in (
        pll_jax.load_model(tmp_path / "fitted"),
        pll_jax.fit(data, "logistic", seed=seed, **options),
        pll_jax.fit_file(path, "logistic", seed=seed, **options).model,
        estimator.fit(rows[list("abcdef")], data.candidates).model_,
    ):
        assert model.search == evaluated.search
        np.testing.assert_array_equal(model.logits(data.features), evaluated.logits(data.features))
