"""``pll-jax fit``."""

import argparse
import textwrap

from pll_jax.cli.main import layout_of
from pll_jax.cli.settings import parse_settings
from pll_jax.models.model_file import MODEL_FILE
from pll_jax.reading.survey import survey_text
from pll_jax.report.fit_page import QUALITY, summary
from pll_jax.workflows.fit_file import ANNOTATORS_FILE, LABELS_FILE, FileRun


def run(arguments: argparse.Namespace) -> None:
    method = arguments.method
    changes = parse_settings(
        [method], arguments.set, epochs=arguments.epochs, devices=arguments.devices
    )
    names = "budget", "folds", "seed", "encoder", "noise", "calibrate_on_labels"
    options = {name: getattr(arguments, name) for name in names}
    file_run = FileRun(arguments.file, layout_of(arguments), method, changes[method], **options)
    print(survey_text(file_run.examples.path, file_run.facts), end="\n\n", flush=True)
    folder = arguments.output_dir or file_run.default_folder()
    result = file_run.fit(folder, devices=arguments.devices, progress=True)
    if result.reused:
        print(f"The fit in {folder} is finished already. These are its reused results.")
    for paragraph in (*summary(result.metrics), result.metrics["search"]["explanation"]):
        print(textwrap.fill(paragraph, 100), end="\n\n")
    for key, (title, _) in QUALITY.items():
        if key in result.metrics:
            print(f"{title + ':':<41}{result.metrics[key]:.1%}")
    tables = [LABELS_FILE, ANNOTATORS_FILE] if len(result.annotators) else [LABELS_FILE]
    print(f"\nIn {folder}: {MODEL_FILE}, {', '.join(tables)} and report.html.")
