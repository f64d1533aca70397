import json

import pandas as pd
import pytest

from tests.helpers import run_script


def run(folder, *flags):
    stdout, _ = run_script("identifiability", *flags, "--output_dir=.", cwd=folder)
    return json.loads((folder / "metrics.json").read_text()), stdout


def test_known_factors(tmp_path):
    flags = ["--factors=2", "--rows=300", "--seeds=2", "--epochs=20", "--set=restarts=1"]
    metrics, stdout = run(tmp_path, *flags, "--models=vae,causalpll_no_ratio")
    for name, own in metrics["models"].items():
        assert own["mcc"] == pytest.approx(sum(seed["mcc"] for seed in own["seeds"]) / 2)
        assert f"{own['mcc']:.3f}" in stdout
        assert own["affine_mcc"] > own["mcc"] - 0.05
        assert (own["seeds"][0]["conditions"]["smallest_ratio_gap"] > 0) == (name != "vae")
    assert all(f"{metrics['floors'][name]['mcc']:.3f}" in stdout for name in ("pca", "fastica"))
    assert metrics["models"]["causalpll_no_ratio"]["seeds"][0]["config"]["z2_size"] == 2
    assert (tmp_path / "factors.png").read_bytes().startswith(b"\x89PNG")


def test_a_sweep_is_one_study_with_a_report_for_each_value(tmp_path):
    flags = ["--factors=2", "--rows=300", "--seeds=1", "--epochs=20", "--set=restarts=1"]
    flags += ["--models=vae", "--sweep=q=0.1,0.5", "--output_dir=."]
    run_script("identifiability", *flags, cwd=tmp_path)
    results = pd.read_csv(tmp_path / "results.csv").set_index("q")
    own = json.loads((tmp_path / "q=0.5" / "metrics.json").read_text())["models"]["vae"]
    assert (len(results), results["mcc"][0.5]) == (2, pytest.approx(own["mcc"], abs=1e-5))


def test_interventions_on_images(tmp_path):
    flags = ["--dataset=digits", "--q=0.3", "--epochs=60", "--set=encoder_hidden=64"]
    metrics, _ = run(tmp_path, *flags, "--models=mixture_vae")
    own = metrics["models"]["mixture_vae"]
    assert min(metrics["judge_accuracy"], own["test_accuracy"]) > 0.85
    assert own["intervention_score"] > 0.5
    assert (tmp_path / "interventions-mixture_vae.png").exists()


def test_a_flag_of_the_other_study_is_refused(tmp_path):
    _, stderr = run_script("identifiability", "--tau=4", cwd=tmp_path, status=2)
    assert stderr == "error: --tau does not apply to --dataset=factors.\n"
