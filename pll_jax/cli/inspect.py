"""``pll-jax inspect``."""

import argparse
import json

from pll_jax.cli.flags import layout_in
from pll_jax.reading.files import read_file
from pll_jax.reading.layout import Layout
from pll_jax.reading.survey import survey, survey_text


def run(arguments: argparse.Namespace) -> None:
    layout = Layout.of(layout_in(vars(arguments)))
    encoder = layout.encoder_for(arguments.encoder, ["auto"])
    examples = read_file(arguments.file, layout, pretrained=encoder != "none")
    facts = survey(examples)
    print(json.dumps(facts, indent=2) if arguments.json else survey_text(examples.path, facts))
