"""``pll-jax predict``."""

import argparse
import sys
from pathlib import Path

from pll_jax._base.files import write_new_text
from pll_jax.cli.flags import layout_in
from pll_jax.models.loading import load_model
from pll_jax.report.formats import frame_to_csv


def run(arguments: argparse.Namespace) -> None:
    table = load_model(arguments.model).predict_table(
        arguments.file,
        use_candidates=arguments.use_candidates,
        probabilities=arguments.probabilities,
        coverage=arguments.coverage,
        **layout_in(vars(arguments)),
    )
    if arguments.output:
        write_new_text(Path(arguments.output).expanduser(), frame_to_csv(table))
    else:  # UTF-8 like the file, whatever the locale.
        sys.stdout.buffer.write(frame_to_csv(table).encode())
