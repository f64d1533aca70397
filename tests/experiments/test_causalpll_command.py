import json
import shutil
import time
import zipfile

import numpy as np
import pytest

import pll_jax
from tests.helpers import ROOT, assert_trees_equal, contents, run_python, run_script, start_python

MODULE = ["-m", "experiments.causalpll"]
FLAGS = ["--dataset=digits", "--tau=8", "--epochs=40", "--set=causalpll.encoder_1_hidden=128"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run in its default folder, made by the installed wheel, away from the checkout."""
    scratch = tmp_path_factory.mktemp("installed")
    ignored = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, scratch / "source", ignore=ignored)
    run_python("-m", "build", "--wheel", "--no-isolation", "-o", scratch, cwd=scratch / "source")
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
        sources = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("pll_jax/**/*.py")}
        assert sources | {"experiments/causalpll.py"} <= set(wheel.namelist())
        assert "experiments/__init__.py" not in wheel.namelist()
        wheel.extractall(scratch / "site")
    stdout, stderr = run_python(*MODULE, *FLAGS, cwd=scratch, path=scratch / "site")
    (folder,) = scratch.glob("runs/causalpll-digits-*")
    return folder, stdout, stderr


def test_what_a_run_leaves_and_prints(finished):
    folder, stdout, stderr = finished
    metrics = json.loads((folder / "metrics.json").read_text())
    digits, model = pll_jax.load_dataset("digits"), pll_jax.load_model(folder)
    accuracy = np.mean(model.predict(digits.test.features) == digits.test.labels)
    assert metrics["test_accuracy"] == accuracy > 0.85
    assert metrics["mean_candidates"] == np.load(folder / "candidates.npy").sum(axis=1).mean() > 2
    assert metrics["config"]["encoder_1_hidden"] == [128]
    assert {"versions", "device", "train_seconds"} <= metrics.keys()
    for shown in (f"{accuracy:.2%}", f"{metrics['train_labels_recovered']:.2%}", folder.name):
        assert shown in stdout
    for figure in ("interventions", "latent_tsne", "curves"):
        assert (folder / f"{figure}.png").read_bytes().startswith(b"\x89PNG")
        assert all((folder / f"{figure}.{kind}").exists() for kind in ("pdf", "svg"))
    history = np.genfromtxt(folder / "history.csv", delimiter=",", names=True)
    np.testing.assert_allclose(history["kl_z2"], model.history["kl_z2"], rtol=1e-5)
    assert "10.5-fold" in stderr
    assert len(stderr.splitlines()) < 25


def test_the_style_is_alive_and_free_of_the_class_or_the_run_says_so(finished, tmp_path):
    assert "The style z1 leaks" in finished[2]  # That run has a sixth of the default steps.
    _, stderr = run_script("causalpll", *FLAGS, "--epochs=250", "--output_dir=whole", cwd=tmp_path)
    latents = json.loads((tmp_path / "whole/metrics.json").read_text())["latents"]
    assert latents["z1_active_units"] >= 2
    assert 2 * latents["z1_class_accuracy"] < latents["z2_class_accuracy"]
    assert "The style z1" not in stderr
    _, stderr = run_script("causalpll", *FLAGS, "--set=reconstruction_weight=0", cwd=tmp_path)
    assert "The style z1 is dead" in stderr


def test_the_same_command_reports_the_finished_run(finished):
    folder, first_stdout, _ = finished
    before = contents(folder)
    stdout, stderr = run_script("causalpll", *FLAGS, cwd=folder.parent.parent)
    assert "finished already" in stderr
    assert stdout == first_stdout
    assert contents(folder) == before


def test_other_settings_leave_a_run_alone(finished):
    folder, _, _ = finished
    before = contents(folder)
    _, stderr = run_script("causalpll", *FLAGS, "--tau=2", "--output_dir=.", cwd=folder, status=2)
    assert "candidates.tau is 8.0 there and 2.0 here" in stderr
    assert contents(folder) == before


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(finished, tmp_path):
    # In the first save, and in the last.
    for moment in ("checkpoint/1*", "checkpoint/40*"):
        with start_python(*MODULE, *FLAGS, f"--output_dir={tmp_path}") as process:
            while not any(tmp_path.glob(moment)):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.002)
            process.kill()
    assert not (tmp_path / "metrics.json").exists()
    run_script("causalpll", *FLAGS, "--output_dir=.", cwd=tmp_path)
    resumed, unbroken = pll_jax.load_model(tmp_path), pll_jax.load_model(finished[0])
    assert_trees_equal((resumed._state, resumed.history), (unbroken._state, unbroken.history))


def test_several_seeds_on_a_saved_mask(finished, tmp_path):
    mask = finished[0] / "candidates.npy"
    flags = [flag for flag in FLAGS if "tau" not in flag] + [f"--candidates={mask}", "--seeds=2"]
    run_script("causalpll", *flags, "--output_dir=.", cwd=tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["seeds"] == [0, 1]
    assert metrics["test_accuracy"] == np.mean(metrics["seed_accuracies"])
    first, second = (pll_jax.load_model(tmp_path / f"seed-{seed}") for seed in (0, 1))
    assert_trees_equal(first._state, pll_jax.load_model(finished[0])._state)
    assert not np.array_equal(first.history["loss"], second.history["loss"])


def test_the_preset_trains_tandem_on_the_same_task(finished, tmp_path):
    flags = ["--dataset=digits", "--tau=8", "--preset=best", "--epochs=1", "--set=landmarks=300"]
    flags += ["--set=kernel_share=0.9"]
    run_script("causalpll", *flags, cwd=tmp_path)
    (folder,) = tmp_path.glob("runs/tandem-digits-*")
    own, other = (json.loads((at / "metrics.json").read_text()) for at in (folder, finished[0]))
    assert own["test_accuracy"] > 0.9
    assert own["mask_digest"] == other["mask_digest"]
    assert {"patch_side": 5, "cutout": 2, "flip": False}.items() <= own["config"].items()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dataset=fashon"], "Unknown data set 'fashon'"),
        (["--tau=0"], "tau must be"),
        (["--tau=warm"], "--tau=warm"),
        (["--dataset=mnist"], "Check the network"),
        (["--set=mgpll.beta=1"], "Choose from: causalpll"),
        (["--dataset=digits", "--candidates=absent.npy"], "absent.npy does not exist"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(tmp_path, flags, message):
    stdout, stderr = run_script("causalpll", *flags, cwd=tmp_path, status=2)
    (error,) = [line for line in stderr.splitlines() if not line.startswith("Downloading")]
    assert error.startswith("error: ")
    assert message in error
    assert not stdout
    assert not list(tmp_path.iterdir())


def test_divergence_names_the_term(tmp_path):
    _, stderr = run_script("causalpll", *FLAGS, "--set=learning_rate=1e30", cwd=tmp_path, status=2)
    assert "reconstruction" in stderr.splitlines()[-1]
    assert "Traceback" not in stderr
