"""A study's files, from the results of its cells."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from pll_jax._base.files import write_text
from pll_jax.report import formats, study_figures, study_tables
from pll_jax.report.study_tables import Grouped, accuracy_table, results_frame
from pll_jax.report.table import Table
from pll_jax.studies.cells import Result

_OPTIONAL_FILES = [
    "accuracy_with_p_values.tex",
    "per_class.csv",
    *(
        f"{name}.{kind}"
        for name in ("significance", "ranks")
        for kind in ("json", "csv", "md", "tex")
    ),
    *(f"figures/{name}.*" for name in ("sweep-*", "epochs-*", "confusions", "ranks")),
]


def write_results(results: Sequence[Result], folder: Path) -> None:
    frame = results_frame(results)
    scores = frame.columns.get_loc("test_accuracy")
    rows = [
        ["" if x is None else str(x) for x in row[:scores]]
        + ["" if pd.isna(x) else x for x in row[scores:]]
        for row in frame.astype(object).itertuples(index=False)
    ]
    write_text(folder / "results.csv", formats.csv_text([frame.columns, *rows]))


def analyse(results: Sequence[Result], folder: Path) -> list[Table]:
    """Writes results.csv and the figures, and returns the tables that show them."""
    for path in [path for pattern in _OPTIONAL_FILES for path in folder.glob(pattern)]:
        path.unlink()  # An earlier command's numbers must not pass for this one's.
    write_results(results, folder)
    grouped = Grouped(results)
    draw = study_figures.draw_sweeps, study_figures.draw_epochs, study_figures.write_classes
    figures = [figure for drawn in draw for figure in drawn(grouped, folder)]
    tables = [dataclasses.replace(accuracy_table(grouped), figures=figures)]
    if grouped.tests:
        table = accuracy_table(grouped, p_values=True)
        write_text(folder / "accuracy_with_p_values.tex", formats.to_latex(table))
        tables.append(study_tables.significance_table(grouped))
    return tables + study_tables.tables_across_datasets(grouped, folder)
