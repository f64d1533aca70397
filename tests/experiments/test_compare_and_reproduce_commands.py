import inspect
import json
import re

import numpy as np
import pytest

import pll_jax
from tests.helpers import ROOT, blobs, contents, run_script


def command(home, name, *flags, status=0):
    return run_script(name, *flags, cwd=home, status=status)


def test_compare(tmp_path):
    flags = ["--methods=plknn,cc,sure", "--q=0.3", "--seeds=2", "--epochs=20", "--grid=none"]
    stdout, _ = command(tmp_path, "compare", *flags, "--set=cc.learning_rate=1e30")
    (folder,) = (tmp_path / "runs").iterdir()
    knn, cc, sure = json.loads((folder / "metrics.json").read_text())["methods"].values()
    assert min(knn["test_accuracy"], sure["test_accuracy"]) > 0.9
    assert knn["mean_candidates"] == sure["mean_candidates"] == pytest.approx(3.7, abs=0.1)
    assert "non-finite" in cc["error"]
    assert "Win/tie/loss" in stdout
    masks = [np.load(folder / f"seed-{seed}" / "candidates.npy") for seed in (0, 1)]
    assert (masks[0] != masks[1]).any()
    np.testing.assert_array_equal(np.load(folder / "methods/sure/seed-1/candidates.npy"), masks[1])
    for name in ("comparison.csv", "comparison.md", "comparison.tex", "report.html"):
        assert "plknn" in (folder / name).read_text()
    _, stderr = command(
        tmp_path, "compare", "--methods=plknn", "--q=0.3", "--seeds=3", "--grid=none"
    )
    assert "Trained 1 cell and reused 2." in stderr


def test_a_study_in_a_file_with_a_users_method_grows_by_a_seed(tmp_path):
    (tmp_path / "mine.py").write_text("from tests.workflows.test_study import MEANS")
    flags = [
        "--module=mine.py",
        "--methods=means,quiet=means",
        "--set=quiet.noise=0",
        "--sweep=q=0.1,0.5",
    ]
    (tmp_path / "study.flags").write_text("\n".join(["# A study", *flags]))
    command(tmp_path, "compare", "--flagfile=study.flags", "--seeds=0,1")
    (results,) = tmp_path.glob("runs/*/results.csv")
    before = results.read_text()
    assert before.startswith("dataset,method,seed,fold,q,test_accuracy,seconds")
    _, stderr = command(tmp_path, "compare", "--flagfile=study.flags", "--seeds=0,1,2")
    assert "Trained 4 cells and reused 8." in stderr
    assert results.read_text().startswith(before)
    assert results.read_text().count("\ndigits,quiet,2,0,0.5,") == 1


def test_compare_takes_a_users_file(tmp_path):
    data = blobs(60)
    np.savez(tmp_path / "own.npz", a=data.features, b=data.features + 1, c=data.candidates)
    flags = ["--dataset=own.npz", "--feature_columns=a", "--methods=plknn", "--grid=none"]
    stdout, stderr = command(tmp_path, "compare", *flags, "--folds=2")
    assert "variable a, 60 x 6" in stderr
    assert "Covering rate in percent, over 2 folds" in stdout


def test_the_preset_joins_the_named_methods_and_takes_auto_on_a_table(tmp_path):
    data = blobs(60)
    np.savez(tmp_path / "own.npz", a=data.features, c=data.candidates)
    flags = ["--dataset=own.npz", "--preset=best", "--folds=2", "--grid=none", "--output_dir=out"]
    flags += ["--set=auto.budget=1", "--set=auto.folds=2"]
    for named, expected in ([], ["auto"]), (["--methods=plknn"], ["auto", "plknn"]):
        command(tmp_path, "compare", *flags, *named)
        methods = json.loads((tmp_path / "out" / "metrics.json").read_text())["methods"]
        assert list(methods) == expected
        assert methods["auto"]["covering_rate"] > 0.9


def test_the_full_preset_gives_way_to_the_users_settings(tmp_path):
    flags = ["--preset=full", "--methods=dirk", "--q=0.1", "--epochs=1", "--output_dir=out"]
    command(tmp_path, "compare", *flags, "--set=backbone_widths=4", "--set=queue_size=8")
    config = json.loads((tmp_path / "out/metrics.json").read_text())["methods"]["dirk"]["config"]
    names = ("backbone", "distortions", "refinement_weight", "epochs")
    assert [config[name] for name in names] == ["resnet", 3, 1, 1]


def test_a_changed_loss_is_trained_again(tmp_path):
    source = """import pll_jax
own = pll_jax.method_from_loss("own", lambda z, s, _: {}pll_jax.losses.cc_loss(z, s))"""
    flags = ["--module=mine.py", "--methods=own", "--q=0.3", "--epochs=30", "--set=hidden=32"]
    accuracies = []
    for sign, note in ("", "Trained 1 cell"), ("-", "Trained 1 cell"), ("", "reused 1"):
        (tmp_path / "mine.py").write_text(source.format(sign))
        assert note in command(tmp_path, "compare", *flags, "--output_dir=out")[1]
        metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
        accuracies.append(metrics["methods"]["own"]["test_accuracy"])
    assert accuracies[0] == accuracies[2] > 0.5 > 0.15 > accuracies[1]


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("experiments/*.py")), ids=lambda path: path.stem
)
def test_a_script_uses_public_names_alone(script):
    text = script.read_text()
    assert set(re.findall(r"^\s*(?:from|import) (pll_jax\S*)", text, re.MULTILINE)) == {"pll_jax"}
    for path in re.findall(r"\b(?:pll_jax\.|(?=cli\.|report\.))([\w.]+)", text):
        value = pll_jax
        for name in path.split("."):
            assert not inspect.ismodule(value) or name in value.__all__, path
            value = getattr(value, name)


@pytest.mark.parametrize(
    ("name", "flag", "message"),
    [
        ("compare", "--methods=sure,prodn", "Did you mean 'proden'"),
        ("compare", "--set=mgpll.beta=1", "Choose from: plknn, proden, sure"),
        ("compare", "--preset=full", "no recipe for sure. Name some of causalpll,"),
        ("compare", "--sweep=q=0.1,much", "In --sweep: flag --q=much"),
        ("reproduce", "--table=mgpll_5", "Unknown table 'mgpll_5'"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(tmp_path, name, flag, message):
    (error,) = command(tmp_path, name, flag, status=2)[1].splitlines()
    assert message in error
    assert not contents(tmp_path)
