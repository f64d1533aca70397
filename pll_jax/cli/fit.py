"""``pll-jax fit``."""

import argparse
import textwrap
from collections.abc import Iterable

from pll_jax.cli.flags import layout_in
from pll_jax.cli.options import options_in
from pll_jax.models.model_file import MODEL_FILE
from pll_jax.reading.layout import Layout
from pll_jax.reading.survey import survey_text
from pll_jax.report.fit_page import QUALITY, summary
from pll_jax.workflows.file_data import FileData
from pll_jax.workflows.fit_file import ANNOTATORS_FILE, LABELS_FILE, fit_data


def read_data(arguments: argparse.Namespace, methods: Iterable[str]) -> FileData:
    layout = Layout.of(layout_in(vars(arguments)))
    data = FileData.read(arguments.file, layout, arguments.encoder, list(methods))
    print(survey_text(data.examples.path, data.facts), end="\n\n", flush=True)
    return data


def run(arguments: argparse.Namespace) -> None:
    method, values = arguments.method, vars(arguments) | {"search_folds": arguments.folds}
    result = fit_data(
        options=options_in(values, {method: method})[method],
        data=read_data(arguments, [method]),
        output_dir=arguments.output_dir,
        calibrate_on_labels=arguments.calibrate_on_labels,
        needs_folder=True,
    )
    if result.reused:
        print(f"The fit in {result.folder} is finished already. These are its reused results.")
    for paragraph in (*summary(result.metrics), result.metrics["search"]["explanation"]):
        print(textwrap.fill(paragraph, 100), end="\n\n")
    for key, (title, _) in QUALITY.items():
        if key in result.metrics:
            print(f"{title + ':':<41}{result.metrics[key]:.1%}")
    tables = [LABELS_FILE, ANNOTATORS_FILE] if len(result.annotators) else [LABELS_FILE]
    print(f"\nIn {result.folder}: {MODEL_FILE}, {', '.join(tables)} and report.html.")
