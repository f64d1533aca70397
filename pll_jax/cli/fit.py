"""``pll-jax fit``."""

import argparse
import textwrap
from collections.abc import Iterable

from pll_jax.cli.flags import layout_in
from pll_jax.cli.options import options_in
from pll_jax.models.model_file import MODEL_FILE
from pll_jax.reading.layout import Layout
from pll_jax.reading.survey import survey_text
from pll_jax.report.fit_page import summary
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
    assert result.folder
    for paragraph in summary(result.metrics, result.folder):
        lines = textwrap.wrap(paragraph, 100, break_long_words=False, break_on_hyphens=False)
        print("\n".join(lines), end="\n\n")
    if "test_accuracy" in result.metrics:
        print(f"Right predictions on the test rows: {result.metrics['test_accuracy']:.1%}\n")
    files = [MODEL_FILE] * bool(result.model) + [LABELS_FILE]
    files += [ANNOTATORS_FILE] * bool(len(result.annotators))
    print(f"In {result.folder}: {', '.join(files)} and report.html.")
