"""``pll-jax evaluate``. Each fold runs the search of ``pll-jax fit``."""

import argparse
import dataclasses

from pll_jax._base.errors import InputError
from pll_jax.cli.main import layout_of
from pll_jax.cli.settings import parse_settings
from pll_jax.features.inputs import Inputs
from pll_jax.fitting.folds import count_units
from pll_jax.fitting.labels import settings_for
from pll_jax.fitting.plan import usual_budget
from pll_jax.reading.files import read_file
from pll_jax.reading.survey import survey, survey_text
from pll_jax.report.comparison import compare, criteria_table
from pll_jax.report.formats import to_text

_FOLDS = 10


def run(arguments: argparse.Namespace) -> None:
    methods = [name.strip() for name in arguments.methods.split(",")]
    settings = parse_settings(
        methods, arguments.set, epochs=arguments.epochs, devices=arguments.devices
    )
    layout = layout_of(arguments)
    encoder = layout.encoder_for(arguments.encoder, methods)
    examples = read_file(arguments.file, layout, pretrained=encoder != "none")
    print(survey_text(examples.path, survey(examples)), flush=True)
    if examples.unlabelled.any():
        print("Note: The unlabelled rows are left out here, since any prediction would cover them.")
    inputs = Inputs.fit(examples.features, examples.raw_columns, encoder)
    if inputs.encoders:  # They learn nothing from these rows, so the folds can share them.
        numbers = inputs.apply(examples.features, progress=True)
        examples = dataclasses.replace(examples, features=numbers, raw_columns={}, test=None)
        settings = {method: settings_for(inputs, method, settings[method]) for method in methods}
    dataset = dataclasses.replace(examples.dataset(), test=None).take(~examples.unlabelled)
    most = max(min(_FOLDS, count_units(len(dataset), dataset.groups)), 2)
    result = compare(
        dataset,
        methods,
        settings=settings,
        budgets={method: usual_budget(method, arguments.budget) for method in methods},
        folds=most if arguments.folds is None else arguments.folds,
        seeds=[arguments.seed],
        output_dir=arguments.output_dir,
        devices=arguments.devices,
    )
    print(f"\n{result}")
    if all("error" in metrics for metrics in result.metrics["methods"].values()):
        raise InputError("Every method failed.")
    print(f"\n{to_text(criteria_table(result.metrics))}")
