"""``pll-jax inspect``."""

import argparse
import json

from pll_jax.cli.main import layout_of
from pll_jax.reading.files import read_file
from pll_jax.reading.survey import survey, survey_text


def run(arguments: argparse.Namespace) -> None:
    layout = layout_of(arguments)
    encoder = layout.encoder_for(arguments.encoder, ["auto"])
    examples = read_file(arguments.file, layout, pretrained=encoder != "none")
    facts = survey(examples)
    print(json.dumps(facts, indent=2) if arguments.json else survey_text(examples.path, facts))
