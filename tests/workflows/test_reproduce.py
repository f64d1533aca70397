import dataclasses
import json
import shutil
import types

import numpy as np
import pandas as pd
import pytest
import scipy.io

import pll_jax
from pll_jax import InputError
from pll_jax.methods import plknn
from pll_jax.methods.registry import BUILT_IN
from pll_jax.report.papers import published
from pll_jax.report.papers.results import ABSENT, NOT_RUN, Results
from pll_jax.studies import papers, running
from pll_jax.studies.papers import Scope
from pll_jax.workflows.reproduce import LAYOUTS
from tests.helpers import ROOT, blobs, run_script


def write_lost(folder, dataset):
    variables = {"data": dataset.features, "partial_target": dataset.candidates.T}
    scipy.io.savemat(folder / "lost.mat", variables | {"target": np.eye(4)[dataset.labels].T})


@pytest.fixture
def folder(tmp_path):
    write_lost(tmp_path, blobs(90))
    return tmp_path / "results"


def run(folder, *tables, **options):
    options = {"quick": True, "methods": ["plknn"], "data_dir": folder.parent} | options
    pll_jax.reproduce(tables, output_dir=folder, **options)
    stored = [json.loads((folder / f"{name}.json").read_text()) for name in tables]
    return [types.SimpleNamespace(**table) for table in stored]


def row(table, *labels):
    (found,) = [values for values in table.rows if tuple(values[: len(labels)]) == labels]
    return dict(zip(table.columns, found, strict=False))


def work_of(table):
    return papers.CELLS[table](Scope())


def test_the_tables_ask_for_the_papers_experiments():
    synthetic = [cell for cell in work_of("mgpll_2") if cell.label == "MGPLL"]
    assert len({cell.name for cell in synthetic}) == len(synthetic) == 112
    assert all(
        c.plan.config.conditional == bool(c.candidates.settings["epsilon"]) for c in synthetic
    )
    assert all(cell.plan.grid == [{}] for cell in work_of("mgpll_2"))
    assert [len(cell.plan.grid) for cell in work_of("mgpll_3")] == [6] * 5 * 6 + [10] * 3
    assert len(work_of("mgpll_4")) == 5 * 6
    assert len(work_of("causalpll_1")) == 4 * (3 * 3 + 1) * 3 + 2 * 4 + 1
    for table, others in (("causalpll_ablation", "causalpll_1"), ("mgpll_likelihood", "mgpll_2")):
        cells, shared = work_of(table), {cell.name for cell in work_of(others)}
        assert len({cell.name for cell in cells}) == len(cells)
        assert {cell.label for cell in cells if cell.name in shared} == {cells[0].label}


def test_published_totals_add_up():
    counts = np.array([[text.split("/") for text in line] for line in published.MGPLL_2], int)
    np.testing.assert_array_equal(counts[:4].sum(axis=0), counts[4])
    assert (counts[:4].sum(axis=2) == 28).all()


def test_ours_stands_beside_the_published_and_absent_data_is_named(folder):
    sizes, table = run(folder, "mgpll_1", "mgpll_3")
    assert row(sizes, "Lost", "ours")["Examples"] == "90"
    assert row(sizes, "Lost", "published")["Examples"] == "1,122"
    assert row(table, "Lost", "ours")["PL-KNN"]["mean"] > 0.9
    assert row(table, "Lost", "ours")["SURE"] == NOT_RUN
    assert row(table, "Lost", "published")["PL-KNN"]["mean"] == 0.424
    assert row(table, "MSRCv2", "ours")["MGPLL"] == ABSENT
    assert "Incomplete: 1 of the 6 runs are finished; the rest are on lost." in table.notes
    assert str(folder.parent) not in (folder / "cells.json").read_text()
    assert (folder / "results.csv").read_text().count("lost,PL-KNN,0,") == 3


def test_a_cell_is_run_once_for_each_revision(folder, monkeypatch):
    run(folder, "mgpll_3")
    revised = dataclasses.replace(plknn.DEFINITION, revision=99)
    with monkeypatch.context() as patch:
        patch.setattr(running, "finish", lambda *_: 1 / 0)
        assert row(run(folder, "mgpll_3")[0], "Lost", "ours")["PL-KNN"]["mean"] > 0.9
        patch.setattr(plknn, "DEFINITION", revised)
        (table,) = run(folder, "mgpll_3")
    assert row(table, "Lost", "ours")["PL-KNN"] == "failed"
    assert any("ZeroDivisionError" in note for note in table.notes)
    monkeypatch.setattr(plknn, "DEFINITION", revised)
    run(folder, "mgpll_3")
    assert len(json.loads((folder / "cells.json").read_text())["cells"]) == 2


def test_a_folder_belongs_to_one_scope_its_data_and_one_format(folder):
    run(folder, "mgpll_1")
    with pytest.raises(InputError, match="quick is True there and False here"):
        run(folder, "mgpll_1", quick=False)
    write_lost(folder.parent, blobs(30))
    with pytest.raises(InputError, match="lost that was read differs"):
        run(folder, "mgpll_3")
    (folder / "cells.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(InputError, match="Upgrade"):
        run(folder, "mgpll_1")


def test_every_setting_is_in_the_name():
    changed = Scope(settings={"sure": {"max_iterations": 5}})
    scopes = [Scope(), Scope(quick=True), Scope(seed=1), changed]
    assert len({scope.cells("lost", "sure")[0].name for scope in scopes}) == 4


def test_the_command_sweeps_and_keeps_earlier_tables(folder):
    flags = ["--quick", "--data_dir=.", "--output_dir=results", "--sweep=plknn.neighbours=1,9"]
    stdout, stderr = run_script(
        "reproduce", "--table=mgpll_3", "--methods=plknn", *flags, cwd=folder.parent
    )
    assert "the data set is absent" in stdout
    assert "Leaving out msrcv2: MSRCv2.mat is not in" in stderr
    run_script("reproduce", "--table=mgpll_1", "--report_only", *flags, cwd=folder.parent)
    assert pd.read_csv(folder / "results.csv")["plknn.neighbours"].tolist() == [1] * 3 + [9] * 3
    html = (folder / "plknn.neighbours=9" / "report.html").read_text()
    assert all(text in html for text in ("MGPLL, Table 1", "MGPLL, Table 3", "not comparable"))


def filled(table, score, folder):
    """The table, with every cell's metrics made by `score`."""
    results = [pll_jax.Result(cell, score(cell)) for cell in work_of(table)]
    return LAYOUTS[table](Results(results, {}, Scope(), folder))


def test_marks_and_claims_follow_the_cells(tmp_path):
    def score(cell):
        folds = {"MGPLL": [0.5, 0.6], "SURE": [0.7, 0.8], "CLPL": [0.1, 0.2]}.get(cell.label)
        return {"fold_accuracies": folds} if cell.dataset.name == "lost" else {}

    table = filled("mgpll_3", score, tmp_path)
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
    pll_jax.reproduce(list(LAYOUTS), report_only=True, output_dir=tmp_path)
    assert (tmp_path / "report.md").read_text() == (kept / "report.md").read_text()


def test_the_synthetic_table_counts_each_setting_and_draws_the_curves(tmp_path):
    def score(cell):
        is_coupled = cell.candidates.settings["epsilon"]
        level = {"mgpll": 0.8, "sure": 0.9 if is_coupled else 0.8}.get(cell.plan.name, 0.5)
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


def test_the_image_table_judges_every_whole_row(tmp_path):
    def score(cell):
        is_ahead = (cell.plan.name, cell.dataset.name, cell.point["tau"]) == (
            "valen",
            "mnist",
            16,
        )
        level = 0.95 if is_ahead else 0.9 if cell.plan.name == "causalpll" else 0.8
        return {"test_accuracy": level + cell.options.seed / 100, "mean_candidates": 3.0}

    table = filled("causalpll_1", score, tmp_path)
    assert row(table, "MNIST", "16", "ours")["VALEN"].mean == pytest.approx(0.96)
    assert row(table, "KMNIST 8,000/2,000", "64")["Source"] == "ours, not comparable"
    assert table.findings[0].endswith(
        "13 of 14 rows). A baseline is first: VALEN on MNIST at tau = 16."
    )
    assert table.findings[1].startswith("Held")


def test_the_ablation_names_the_terms_that_matter(tmp_path):
    def score(cell):
        accuracy = 0.9 if cell.plan.config.non_candidate_weight else 0.1
        latents = dict.fromkeys(
            ["z1_class_accuracy", "z1_all_units_class_accuracy", "z2_class_accuracy"], 0.5
        )
        latents |= {"decoded_class_accuracy": 1, "z1_active_units": cell.options.seed}
        return {"test_accuracy": accuracy + cell.options.seed / 100, "latents": latents}

    table = filled("causalpll_ablation", score, tmp_path)
    assert row(table, "Without L")["Active units of z1"] == "1.0"
    assert table.findings[0].endswith("(true of 1 of 8 variants). Less accurate: Without L.")


def test_kmnists_test_images_make_a_task_of_their_own(real_data):
    small = papers.load(papers.SMALL_KMNIST, real_data)
    assert (len(small), len(small.test), small.class_names[1]) == (8000, 2000, "ki")


def test_the_leaderboard_has_every_method_for_tables_under_one_budget():
    plans = {cell.plan.name: cell.plan for cell in work_of("leaderboard")}
    assert set(BUILT_IN) - set(plans) == {"patch_kernel", "tandem"}
    assert {len(plan.grid) for method, plan in plans.items() if method != "auto"} == {6}


def test_the_leaderboard_ranks_on_the_data_sets_that_all_have_finished(tmp_path):
    def score(cell):
        levels = {("pico", "lost"): 0.9, ("sure", "lost"): 0.8, ("auto", "lost"): 0.99}
        levels |= {("sure", "msrcv2"): 0.9, ("pico", "msrcv2"): 0.7, ("cc", "msrcv2"): 0.8}
        level = levels.get((cell.plan.name, cell.dataset.name), 0.5)
        is_finished = cell.dataset.name in ("lost", "msrcv2") or cell.plan.name == "cc"
        return {"fold_accuracies": [level] * 2, "train_seconds": 7} if is_finished else {}

    table = filled("leaderboard", score, tmp_path)
    assert [[values[0], *values[-2:]] for values in table.rows[:2]] == [
        ["SURE", "1.5", "7"],
        ["PiCO", "2.0", "7"],
    ]
    assert (row(table, "PiCO")["Lost"].best, row(table, "auto")["Average rank"]) == (True, "")
