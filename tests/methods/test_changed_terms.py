import json

import chex
import jax
import numpy as np
import pytest

import pll_jax
from pll_jax import InputError, change_terms, losses
from tests.helpers import ROOT, assert_trees_equal, blobs, run_python, run_script

DATA, SHORT = blobs(32), {"epochs": 2, "batch_size": 32}
MODULE = """
import pll_jax
mine = pll_jax.change_terms("causalpll", "sized", add={"size": lambda step: step.z2[:, 0] ** 2})
gan = pll_jax.change_terms("mgpll", "gan", drop=["generation"])
"""


def fit(method, **settings):
    return pll_jax.fit(DATA, method, settings=SHORT | settings, progress=False)


def test_a_term_replaced_by_itself_changes_nothing():
    def kl(step):
        return losses.gaussian_kl(step.z1_mean, step.z1_log_var)

    same = fit(change_terms("causalpll", "same", replace={"kl_z1": kl}))
    chex.assert_trees_all_close(same.params, fit("causalpll").params, atol=1e-6)


def test_a_dropped_term_is_an_ablation():
    dropped = fit(change_terms("mgpll", "dropped", drop=["generation"]))
    assert "generation" not in dropped.history
    assert_trees_equal(dropped.params, fit("mgpll", ablation="no_g").params)


@pytest.mark.parametrize("base", ["causalpll", "mgpll"])
def test_an_added_term_is_logged_weighted_and_minimised(base, tmp_path):
    def first(step):
        return step.config.shift_by + jax.nn.softmax(step.logits)[:, 0]

    method = change_terms(base, "added", add={"first": first}, settings={"shift_by": 10})
    off, on = (fit(method, first_weight=weight, epochs=30) for weight in (0, 1e4))
    assert 10 < on.history["first"][-1] < off.history["first"][-1] - 0.1
    gap = on.history["loss"][0] - off.history["loss"][0]
    assert gap == pytest.approx(1e4 * on.history["first"][0], rel=1e-4)
    on.save(tmp_path / "model.npz")
    assert pll_jax.load_model(tmp_path / "model.npz", method=method).config == on.config


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        ("proden", {}, "causalpll, mgpll"),
        ("causalpll", {"drop": ["kl"]}, "kl_z1"),
        ("mgpll", {"add": {"generation": len}}, "generation already"),
        ("mgpll", {"settings": {"alpha": 1}}, "alpha already"),
    ],
)
def test_mistakes_are_named(base, changes, message):
    with pytest.raises(InputError, match=message):
        change_terms(base, "mine", **changes)


@pytest.mark.parametrize(
    ("script", "flags", "name"),
    [
        ("causalpll", ["--dataset=digits", "--generator=uniform", "--q=0.3"], "sized"),
        ("mgpll", ["--dataset=digits", "--p=1", "--r=1", "--folds=2", "--grid=none"], "gan"),
        ("identifiability", ["--rows=300", "--set=mixture_vae.restarts=1"], "sized"),
    ],
)
def test_the_experiments_train_the_modules_variant(script, flags, name, tmp_path):
    (tmp_path / "variants.py").write_text(MODULE)
    flags = [*flags, "--module=variants.py", "--epochs=1", "--output_dir=out"]
    run_script(script, *flags, cwd=tmp_path)
    runs = [json.loads(path.read_text()) for path in tmp_path.rglob("metrics.json")]
    assert {run.get("method") for run in runs} & {"causalpll", "mgpll", name} == {name}


def test_a_variant_takes_its_bases_place_in_the_papers_tables(tmp_path):
    (tmp_path / "variants.py").write_text(MODULE)
    flags = ["--table=causalpll_1", "--module=variants.py", "--report_only", "--output_dir=out"]
    pll_jax.reproduce(["mgpll_1"], output_dir=tmp_path / "out", datasets=[], data_dir=tmp_path)
    run_script("reproduce", *flags, cwd=tmp_path)
    assert "CausalPLL is sized here" in (tmp_path / "out/report.md").read_text()


def test_the_scripts_run_beside_a_users_own_experiments_package(tmp_path):
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments/__init__.py").touch()
    text, _ = run_python("-m", "pll_jax.cli", "causalpll", "--help", cwd=tmp_path, path=ROOT)
    places = [
        text.rindex(part) for part in ("Common flags", "  --tau", "Candidate sets", "  --devices")
    ]
    assert (np.diff(places) > 0).all()


def test_a_variant_is_never_passed_over_silently(tmp_path):
    (tmp_path / "variants.py").write_text(MODULE)
    for flag in "--method=gan", "--preset=best":
        _, error = run_script("causalpll", "--module=variants.py", flag, cwd=tmp_path, status=2)
        assert "would not be trained" in error
    with pytest.raises(InputError, match="noise_fit"):
        fit(change_terms("mgpll", "idle", replace={"noise_fit": len}), objective="paper")
