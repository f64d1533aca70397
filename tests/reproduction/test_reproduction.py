import dataclasses
import json
import shutil

import numpy as np
import pytest
import scipy.io
from pll_jax.reproduction import cells, published, runner
from pll_jax.reproduction.cells import Scope
from pll_jax.reproduction.results import ABSENT, NOT_RUN, Results
from pll_jax.reproduction.store import Store
from pll_jax.studies.experiment import Experiment

from pll_jax import InputError
from pll_jax.fitting.folders import claim
from pll_jax.methods import plknn
from pll_jax.methods.registry import BUILT_IN
from pll_jax.report.table import Score
from tests.helpers import ROOT, blobs

QUICK = Scope(quick=True)
DATASET = blobs(90)


@pytest.fixture
def store(tmp_path):
    variables = {"data": DATASET.features, "partial_target": DATASET.candidates.T}
    scipy.io.savemat(tmp_path / "lost.mat", variables | {"target": np.eye(4)[DATASET.labels].T})
    return Store(tmp_path / "results", QUICK)


def run(store, *tables, methods=("plknn",)):
    runner.run_cells(store, tables, methods=methods, data_dir=store.folder.parent)
    return runner.write_tables(store, tables)


def row(table, *labels):
    (found,) = [values for values in table.rows if tuple(values[: len(labels)]) == labels]
    return dict(zip(table.columns, found, strict=False))


def work_of(table):
    results = Results(Scope(), Store(ROOT / "nowhere", Scope()).read())
    runner.TABLES[table](results)
    return list(results.wanted_cells.values())


def test_the_tables_ask_for_the_papers_experiments():
    synthetic = [cell for cell in work_of("mgpll_2") if cell.plan.method == "mgpll"]
    assert len({str(cell.task) for cell in synthetic}) == len(synthetic) == 112
    assert all(c.plan.config.conditional == ("epsilon" in c.candidates) for c in synthetic)
    assert all(cell.plan.grid == [{}] for cell in work_of("mgpll_2"))
    assert all(len(cell.plan.grid) == 6 for cell in work_of("mgpll_3"))
    assert len(work_of("mgpll_3")) == len(work_of("mgpll_4")) == 5 * 6
    assert len(work_of("causalpll_1")) == 4 * (3 * 3 + 1) * 3


def test_published_totals_add_up():
    counts = np.array([[text.split("/") for text in line] for line in published.MGPLL_2], int)
    np.testing.assert_array_equal(counts[:4].sum(axis=0), counts[4])
    assert (counts[:4].sum(axis=2) == 28).all()


def test_ours_stands_beside_the_published_and_absent_data_is_named(store):
    sizes, table = run(store, "mgpll_1", "mgpll_3")
    assert row(sizes, "Lost", "ours")["Examples"] == "90"
    assert row(sizes, "Lost", "published")["Examples"] == "1,122"
    assert row(table, "Lost", "ours")["PL-KNN"].mean > 0.9
    assert row(table, "Lost", "ours")["SURE"] == NOT_RUN
    assert row(table, "Lost", "published")["PL-KNN"] == Score(0.424, 0.036)
    assert row(table, "MSRCv2", "ours")["MGPLL"] == ABSENT
    assert "Incomplete: 1 of the 6 runs are finished; the rest are on lost." in table.notes
    assert str(store.folder.parent) not in (store.folder / "cells.json").read_text()
    assert not list((store.folder / runner.WORK_DIR).iterdir())


def test_a_cell_is_run_once_for_each_revision(store, monkeypatch):
    run(store, "mgpll_3")
    monkeypatch.setattr(Experiment, "run", lambda *_: 1 / 0)
    assert isinstance(row(run(store, "mgpll_3")[0], "Lost", "ours")["PL-KNN"], Score)
    revised = dataclasses.replace(plknn.DEFINITION, revision=99)
    monkeypatch.setattr(plknn, "DEFINITION", revised)
    (table,) = run(store, "mgpll_3")
    assert row(table, "Lost", "ours")["PL-KNN"] == "failed"
    assert any("ZeroDivisionError" in note for note in table.notes)
    monkeypatch.undo()
    monkeypatch.setattr(plknn, "DEFINITION", revised)
    run(store, "mgpll_3")
    assert (len(store.read()["cells"]), store.read()["failures"]) == (2, {})


def test_other_data_under_the_same_name_is_refused(store):
    store.add_dataset("lost", blobs(30))
    with pytest.raises(InputError, match="lost that was read differs"):
        run(store, "mgpll_3")


def test_every_setting_is_in_the_key():
    scopes = [Scope(), QUICK, Scope(seed=1), Scope(settings={"sure": {"max_iterations": 5}})]
    assert len({scope.cells("lost", "sure")[0].key for scope in scopes}) == 4


def test_a_cell_that_another_process_holds_is_left_to_it(store, monkeypatch):
    (cell,) = QUICK.cells("lost", "plknn")
    run(store, "mgpll_1")
    monkeypatch.setattr(Experiment, "identity", lambda *_: {})
    with claim(store.folder / runner.WORK_DIR / cell.key, {}):
        run(store, "mgpll_3")
    assert store.read()["cells"] == store.read()["failures"] == {}


def test_a_folder_belongs_to_one_scope_and_one_format(store):
    run(store, "mgpll_1")
    with pytest.raises(InputError, match="quick is True there and False here"):
        run(dataclasses.replace(store, scope=Scope()), "mgpll_1")
    (store.folder / "cells.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        run(store, "mgpll_1")


def test_marks_and_claims_follow_the_cells():
    def cell(method, folds):
        (only,) = Scope().cells("lost", method)
        return only.key, only.task | {"fold_accuracies": folds}

    stored = [cell("mgpll", [0.5, 0.6]), cell("sure", [0.7, 0.8]), cell("clpl", [0.1, 0.2])]
    contents = {"datasets": {}, "failures": {}, "cells": dict(stored)}
    table = runner.TABLES["mgpll_3"](Results(Scope(), contents))
    ours = row(table, "Lost", "ours")
    assert (ours["SURE"].mark, ours["SURE"].best, ours["CLPL"].mark) == ("◦", True, "•")
    assert table.findings[0].startswith("Did not hold")
    assert table.findings[0].endswith("(true of 0 of 1 rows). Ahead of it: SURE on Lost.")
    assert "Win/tie/loss is 1/0/1" in table.findings[1]


def test_the_results_page_is_what_the_stored_cells_give(tmp_path):
    kept = ROOT / "docs" / "results"
    shutil.copytree(kept / "figures", tmp_path / "figures")
    for name in ("cells.json", "run.json"):
        shutil.copy(kept / name, tmp_path)
    runner.write_tables(Store(tmp_path, Scope()), list(runner.TABLES))
    assert (tmp_path / "report.md").read_text() == (kept / "report.md").read_text()


def filled(table, score, folder=None):
    """The table, with every cell's metrics made by `score`."""
    stored = {cell.key: score(cell) for cell in work_of(table)}
    contents = {"datasets": {}, "failures": {}, "cells": stored}
    return runner.TABLES[table](Results(Scope(), contents, folder))


def test_the_synthetic_table_counts_each_setting_and_draws_the_curves(tmp_path):
    def score(cell):
        is_coupled = "epsilon" in cell.candidates
        level = {"mgpll": 0.8, "sure": 0.9 if is_coupled else 0.8}.get(cell.plan.method, 0.5)
        return {"fold_accuracies": [level, level + 0.05]}

    table = filled("mgpll_2", score, tmp_path)
    assert row(table, "II: varying p, r = 2", "ours")["SURE"] == "0/28/0"
    assert [row(table, "Total", "ours")[name] for name in ("SURE", "CLPL")] == [
        "0/84/28",
        "112/0/0",
    ]
    assert [line.split(":")[0] for line in table.findings] == [
        "Held",
        "Did not hold",
        "Did not hold",
    ]
    assert (tmp_path / table.figures[0][0]).read_bytes().startswith(b"\x89PNG")


def test_the_image_table_judges_comparable_rows_alone():
    def score(cell):
        is_ahead = (cell.plan.method, cell.dataset, cell.candidates["tau"]) == (
            "valen",
            "mnist",
            16,
        )
        level = 0.95 if is_ahead else 0.9 if cell.plan.method == "causalpll" else 0.8
        return {"test_accuracy": level + cell.seed / 100, "mean_candidates": 3.0}

    table = filled("causalpll_1", score)
    assert row(table, "MNIST", "16", "ours")["VALEN"].mean == pytest.approx(0.96)
    assert row(table, "KMNIST 8,000/2,000", "64")["Source"] == "ours, not comparable"
    assert table.findings[0].endswith(
        "8 of 9 rows). A baseline is first: VALEN on MNIST at tau = 16."
    )
    assert table.findings[1].startswith("Held")


def test_kmnists_test_images_make_a_task_of_their_own(real_data):
    small = cells.load(cells.SMALL_KMNIST, real_data)
    assert (len(small), len(small.test), small.class_names[1]) == (8000, 2000, "ki")


def test_the_leaderboard_has_every_method_for_tables_under_one_budget():
    plans = {cell.plan.method: cell.plan for cell in work_of("leaderboard")}
    assert set(BUILT_IN) - set(plans) == {"patch_kernel", "tandem"}
    assert {len(plan.grid) for method, plan in plans.items() if method != "auto"} == {6}


def test_the_leaderboard_ranks_on_the_data_sets_that_all_have_finished():
    def score(cell):
        levels = {("pico", "lost"): 0.9, ("sure", "lost"): 0.8, ("auto", "lost"): 0.99}
        levels |= {("sure", "msrcv2"): 0.9, ("pico", "msrcv2"): 0.7, ("cc", "msrcv2"): 0.8}
        level = levels.get((cell.plan.method, cell.dataset), 0.5)
        is_finished = cell.dataset in ("lost", "msrcv2") or cell.plan.method == "cc"
        return {"fold_accuracies": [level] * 2, "train_seconds": 7} if is_finished else {}

    table = filled("leaderboard", score)
    assert [[values[0], *values[-2:]] for values in table.rows[:2]] == [
        ["SURE", "1.5", "7"],
        ["PiCO", "2.0", "7"],
    ]
    assert (row(table, "PiCO")["Lost"].best, row(table, "auto")["Average rank"]) == (True, "")


def test_a_stored_cell_that_lacks_a_metric_is_fitted_again(store):
    run(store, "mgpll_3")
    with store._changing() as contents:
        (record,) = contents["cells"].values()
        accuracies = record.pop("fold_accuracies")
    run(store, "mgpll_3")
    assert [cell["fold_accuracies"] for cell in store.read()["cells"].values()] == [accuracies]
