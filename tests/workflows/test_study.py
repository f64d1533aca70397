import dataclasses
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest

import pll_jax
from pll_jax import InputError
from tests.helpers import assert_trees_equal, blobs, contents

DATA = [
    dataclasses.replace(blobs(60, seed=seed), name=name) for seed, name in enumerate(["a_1", "=b"])
]
SPLIT = dataclasses.replace(DATA[0], test=blobs(40, seed=5))
FITS = []


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeansConfig(pll_jax.BaseConfig):
    noise: float = pll_jax.setting(0.5, traced=True)


def class_means(config, task):
    def fit(key, features, candidates, hyper):
        FITS.append(hyper.noise)
        means = features.reshape(len(features), -1).T @ candidates / candidates.sum(axis=0)
        return {"means": means + hyper.noise * jax.random.normal(key, means.shape)}

    return pll_jax.Solver(fit=fit, logits=lambda state, x: x.reshape(len(x), -1) @ state["means"])


MEANS = pll_jax.MethodDefinition("means", class_means, config=MeansConfig())


def study(folder=None, datasets=DATA, **options):
    FITS.clear()
    options = {
        "methods": {"quiet": MEANS, "loud & 100%": MEANS},
        "settings": {"quiet.noise": 0.01, "loud & 100%.noise": 9},
        "sweep": {"q": [0.1, 0.4]},
        "folds": 2,
    } | options
    return pll_jax.run_study(datasets, output_dir=folder, progress=False, **options)


def accuracies(result):
    return result.results.drop(columns="seconds")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, study(folder, seeds=[0, 1])


def test_a_cell_is_what_cross_validation_gives(finished):
    folder, result = finished
    mask = pll_jax.data.uniform_candidates(DATA[0].labels, 4, q=0.4, seed=1)
    alone = pll_jax.cross_validate(
        DATA[0].with_candidates(mask), MEANS, settings={"noise": 9}, folds=2, seed=1
    )
    rows = pd.read_csv(folder / "results.csv")
    assert list(rows)[:7] == ["dataset", "method", "seed", "fold", "q", "test_accuracy", "seconds"]
    assert (len(rows), set(rows["dataset"])) == (32, {"a_1", "'=b"})
    own = rows.query("dataset == 'a_1' and method != 'quiet' and seed == 1 and q == 0.4")
    assert own["test_accuracy"].tolist() == pytest.approx(
        alone.metrics["fold_accuracies"], abs=1e-6
    )
    stored = [np.load(path)["logits"] for path in folder.glob("cells/*/predictions.npz")]
    assert sum(np.array_equal(logits, alone.logits) for logits in stored) == 1
    assert "1 for each method" in str(result)


def test_the_figures_numbers_agree_with_the_results(finished):
    folder, result = finished
    means = result.results.groupby(["dataset", "method", "q"], sort=False)["test_accuracy"].mean()
    sweep = pd.read_csv(folder / "figures/sweep-q.csv")
    assert sorted(sweep["mean"]) == pytest.approx(sorted(means), abs=1e-6)
    by_class = pd.read_csv(folder / "per_class.csv").groupby(["dataset", "method", "q"])["accuracy"]
    assert sorted(by_class.mean()) == pytest.approx(sorted(means), abs=1e-5)
    assert pd.read_csv(folder / "figures/confusions.csv")["rows"].sum() == 16 * 60
    assert pd.read_csv(folder / "figures/ranks.csv")["average_rank"].tolist() == [1, 2]
    assert (folder / "figures/ranks.pdf").read_bytes().startswith(b"%PDF")
    assert "<svg" in (folder / "figures/sweep-q.svg").read_text()
    tests = pd.read_csv(folder / "significance.csv").replace("<0.001", 0)
    assert (tests["Corrected p"].astype(float) > tests["Plain p"].astype(float)).any()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles(finished, tmp_path):
    folder, result = finished
    table = result.to_latex(caption=r"Ours, at $q \le 0.4$.", label="tab:main", p_values=True)
    others = "".join((folder / f"{name}.tex").read_text() for name in ("significance", "ranks"))
    body = rf"{table}{others}\ref{{tab:main}}\includegraphics{{{folder}/figures/ranks.pdf}}"
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{preamble}\n{body}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "t.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout
    assert r"\newlabel{tab:main}" in (tmp_path / "t.aux").read_text()


def test_only_new_cells_are_trained(finished, tmp_path, caplog):
    folder = shutil.copytree(finished[0], tmp_path / "study")
    before = set((folder / "results.csv").read_text().splitlines())
    study(folder, seeds=[0, 1, 2])
    assert (len(FITS), "Trained 8 cells and reused 16." in caplog.text) == (2 * 8, True)
    assert before < set((folder / "results.csv").read_text().splitlines())
    revised = {"quiet": MEANS, "loud & 100%": dataclasses.replace(MEANS, revision=2)}
    study(folder, DATA[:1], methods=revised, sweep={"q": [0.1]})
    assert FITS == [9, 9]
    assert not [*folder.glob("ranks.*"), *folder.glob("figures/ranks.*")]


def test_the_scores_outlast_the_cells_folders(finished, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "study", ignore=lambda *_: ["cells"])
    pd.testing.assert_frame_equal(study(folder, seeds=[0, 1]).results, finished[1].results)
    assert not FITS


def test_a_swept_setting_repeats_no_other_method():
    result = study(
        datasets=DATA[:1], settings={"loud & 100%.noise": 9}, sweep={"quiet.noise": [1, 2]}
    )
    assert (FITS, len(result.results)) == ([1, 1, 9, 9, 2, 2], 8)


def test_a_methods_own_setting_wins_over_a_sweep():
    study(
        datasets=DATA[:1],
        settings={"quiet.noise": 0},
        sweep={"noise": [1, 2], "r": np.arange(1, 2)},
    )
    assert FITS == [0, 0, 1, 1, 2, 2]


def test_a_callbacks_error_is_raised_and_costs_no_checkpoint(tmp_path):
    options = {
        "methods": ["cc"],
        "settings": {"epochs": 3},
        "sweep": {},
        "folds": None,
        "trials": 1,
    }
    with pytest.raises(ZeroDivisionError):
        study(tmp_path, [SPLIT], on_epoch=lambda epoch: 1 / (2 - epoch.number), **options)
    assert any(tmp_path.glob("cells/*/checkpoint/*"))


def test_two_workers_divide_the_cells(finished, tmp_path, monkeypatch):
    monkeypatch.setattr("pll_jax.workflows.study.write_report", lambda *_: None)
    monkeypatch.setattr("pll_jax.workflows.study.analyse", lambda *_: [])
    FITS.clear()
    options = {"settings": {"noise": 9}, "sweep": {"q": [0.1, 0.4]}, "folds": 2, "seeds": [0, 1]}
    with ThreadPoolExecutor(2) as pool:
        runs = [
            pool.submit(
                pll_jax.run_study, DATA, {"loud & 100%": MEANS}, output_dir=tmp_path, **options
            )
            for _ in "ab"
        ]
    expected = accuracies(finished[1]).query("method != 'quiet'").reset_index(drop=True)
    for run in runs:
        pd.testing.assert_frame_equal(accuracies(run.result()), expected)
    assert len(FITS) == 2 * 8


def test_a_failed_cell_stops_no_other_and_its_cure_takes_effect(tmp_path):
    broken = pll_jax.MethodDefinition("mine", lambda *_: 1 / 0, config=MeansConfig())
    options = {"datasets": DATA[:1], "settings": {}, "sweep": {}}
    assert "mine failed on a_1: ZeroDivisionError" in str(
        study(tmp_path, methods=[MEANS, broken], **options)
    )
    mended = dataclasses.replace(broken, build=class_means)
    assert "failed" not in str(study(tmp_path, methods=[MEANS, mended], **options))
    assert len(FITS) == 2


def test_every_method_gets_the_same_number_of_trials():
    options = {"datasets": DATA[:1], "methods": [MEANS, "plknn"], "settings": {}, "sweep": {}}
    assert "1 for means; 6 for plknn" in " ".join(str(study(**options)).split())
    assert "3 for each method" in " ".join(str(study(**options, trials=3)).split())
    assert (len(FITS), len(set(FITS))) == (2 * (3 + 1), 3)


def test_curves_only_watch_and_survive_a_stop(tmp_path):
    seen = []

    def meddle(epoch):
        seen.append(epoch.number)
        for leaf in jax.tree.leaves((epoch.model._state, epoch.model.history)):
            leaf[...] = 0
        if seen == [1, 2]:
            raise KeyboardInterrupt

    options = {
        "datasets": [SPLIT],
        "methods": ["cc"],
        "settings": {"epochs": 3},
        "sweep": {},
        "folds": None,
        "trials": 2,
    }
    plain = study(tmp_path / "plain", **options)
    with pytest.raises(KeyboardInterrupt):
        study(tmp_path / "watched", curves=True, on_epoch=meddle, **options)
    study(tmp_path / "watched", curves=True, on_epoch=meddle, **options)
    assert seen == [1, 2, 2, 3]
    study(tmp_path / "plain", curves=True, **options)
    first, second = tmp_path.glob("*/cells/*")
    assert_trees_equal(pll_jax.load_model(first)._state, pll_jax.load_model(second)._state)
    assert (first / "epochs.csv").read_text() == (second / "epochs.csv").read_text()
    curve = pd.read_csv(tmp_path / "plain/figures/epochs-test_accuracy.csv")
    assert (curve["epoch"].tolist(), curve["mean"][2]) == (
        [1, 2, 3],
        plain.results["test_accuracy"][0],
    )


def test_a_loss_that_is_prodens_gives_proden():
    def loss(logits, candidates, confidences, *, weight):
        return -weight * (confidences * jax.nn.log_softmax(logits)).sum(axis=-1)

    own = pll_jax.method_from_loss("own", loss, settings={"weight": 1})
    models = [pll_jax.fit(DATA[0], method, settings={"epochs": 3}) for method in (own, "proden")]
    np.testing.assert_allclose(*(model.logits(DATA[0].features) for model in models), atol=1e-5)


@pytest.mark.parametrize("first", [[1], [1, 2]])
def test_a_comparison_gains_seeds_and_then_a_sweep(first, tmp_path):
    options = {"folds": 2, "output_dir": tmp_path, "progress": False}
    pll_jax.compare(DATA[0], [MEANS], seeds=first, **options)
    FITS.clear()
    grown = pll_jax.compare(DATA[0], [MEANS], seeds=[1, 2, 3], **options).metrics
    assert len(FITS) == 2 * (3 - len(first))
    fresh = pll_jax.compare(DATA[0], [MEANS], seeds=[1, 2, 3], folds=2).metrics
    assert (
        grown["methods"]["means"]["fold_accuracies"] == fresh["methods"]["means"]["fold_accuracies"]
    )
    assert json.loads((tmp_path / "metrics.json").read_text())["seeds"] == [1, 2, 3]
    study(tmp_path, DATA[:1], methods=[MEANS], settings={}, sweep={"noise": [0.5, 2]}, seeds=[1, 3])
    assert FITS == [2] * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": {"nois": [1]}}, "Did you mean 'noise'"),
        ({"sweep": {"q": 0.3}}, "needs a list of values"),
        ({"sweep": {"q": [0.3, 2]}}, "q"),
        ({"sweep": {"seed": [1]}}, "List the seeds"),
        ({"settings": {"quite.noise": 1}}, "Did you mean 'quiet'"),
        ({"datasets": DATA[:1] * 2}, "the same name"),
        ({"methods": [MEANS, dataclasses.replace(MEANS)]}, "the same name"),
        ({"sweep": {"quiet.noise": [1]}}, "is swept, so give it nowhere else"),
        ({"trials": 0}, "trials must be"),
    ],
)
def test_bad_input_is_refused_before_any_work(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        study(tmp_path, **options)
    assert not contents(tmp_path)
