import json

import pytest

from tests.helpers import run_python

MODULE = ["-m", "experiments.identifiability"]


def run(folder, *flags):
    stdout, _ = run_python(*MODULE, *flags, f"--output_dir={folder}")
    return json.loads((folder / "metrics.json").read_text()), stdout


def test_known_factors(tmp_path):
    flags = ["--factors=2", "--rows=300", "--seeds=2", "--epochs=20", "--set=restarts=1"]
    metrics, stdout = run(tmp_path, *flags, "--models=vae,causalpll_no_ratio")
    for name, own in metrics["models"].items():
        assert own["mcc"] == pytest.approx(sum(seed["mcc"] for seed in own["seeds"]) / 2)
        assert f"{own['mcc']:.3f}" in stdout
        assert own["seeds"][0]["conditions"]["distinct_variance_ratios"] == (name != "vae")
    assert metrics["configs"]["causalpll_no_ratio"]["z2_size"] == 2
    assert (tmp_path / "factors.png").read_bytes().startswith(b"\x89PNG")


def test_interventions_on_images(tmp_path):
    flags = ["--dataset=digits", "--q=0.3", "--epochs=60", "--set=encoder_hidden=64"]
    metrics, _ = run(tmp_path, *flags, "--models=mixture_vae")
    own = metrics["models"]["mixture_vae"]
    assert min(metrics["judge_accuracy"], own["test_accuracy"]) > 0.85
    assert own["intervention_score"] > 0.5
    assert (tmp_path / "interventions-mixture_vae.png").exists()


def test_a_flag_of_the_other_study_is_refused(tmp_path):
    _, stderr = run_python(*MODULE, "--tau=4", cwd=tmp_path, status=2)
    assert stderr == "error: --tau does not apply to --dataset=factors.\n"
