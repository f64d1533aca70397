"""What all experiments share: their identity, their folder, their seeds and their record."""

import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax.data.dataset import Dataset
from pll_jax.errors import InputError
from pll_jax.files import digest, read_json, write_array, write_json
from pll_jax.runs import claim, environment, require_settings
from pll_jax.synthetic import CandidateSource, read_mask
from pll_jax.training.config import Config

METRICS_FILE = "metrics.json"
CANDIDATES_FILE = "candidates.npy"

Metrics = dict[str, Any]
# Trains and scores one seed: takes data with candidates, the seed and a claimed folder.
Protocol = Callable[[Dataset, int, Path], Metrics]

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Experiment:
    dataset: Dataset
    source: CandidateSource
    method: str
    config: Config
    seeds: Sequence[int]
    devices: int | None  # The most to use.
    options: dict[str, Any] = dataclasses.field(default_factory=dict)  # Of the protocol.

    def __post_init__(self) -> None:
        self.source.require_fit(self.dataset)

    def default_folder(self) -> Path:
        name = re.sub(r"\W+", "_", self.dataset.name)
        return Path("runs") / f"{self.method}-{name}-{digest(self._settings(self.seeds))[:8]}"

    def run(self, protocol: Protocol, output_dir: Path) -> Metrics:
        """Runs whatever is not yet done. With several seeds, each has a folder of its own."""
        if len(self.seeds) == 1:
            return self._run_seed(protocol, self.seeds[0], output_dir)
        settings = self._settings(self.seeds)
        with claim(output_dir, settings) as folder:
            runs = [self._run_seed(protocol, seed, folder / f"seed-{seed}") for seed in self.seeds]
            if not (folder / METRICS_FILE).exists():
                write_json(
                    folder / METRICS_FILE, _over_seeds(runs) | settings | environment(self.devices)
                )
            return read_json(folder / METRICS_FILE)

    def read_finished(self, folder: Path) -> dict[int, Metrics]:
        """The metrics of each seed, from a folder in which this very experiment has been run."""
        runs = {}
        for seed in self.seeds:
            nested = folder / f"seed-{seed}"
            run = nested if nested.exists() else folder
            if not (run / METRICS_FILE).exists():
                raise InputError(f"{run} holds no finished run.")
            require_settings(run, self._settings([seed]), cure="Give the flags of that run.")
            runs[seed] = read_json(run / METRICS_FILE)
        return runs

    def _run_seed(self, protocol: Protocol, seed: int, output_dir: Path) -> Metrics:
        settings = self._settings([seed])
        with claim(output_dir, settings) as folder:
            # The metrics are written last, so they mark a run as finished.
            if (folder / METRICS_FILE).exists():
                _log.info("The run in %s is finished already.", folder)
                return read_json(folder / METRICS_FILE)
            # A resumed run keeps its mask: on another device the reference logits could differ.
            if not (folder / CANDIDATES_FILE).exists():
                write_array(folder / CANDIDATES_FILE, self.source.draw(self.dataset, seed))
            mask = read_mask(folder / CANDIDATES_FILE, self.dataset)
            dataset = self.dataset.with_candidates(mask)
            metrics = protocol(dataset, seed, folder) | {"mean_candidates": dataset.mean_candidates}
            write_json(folder / METRICS_FILE, metrics | settings | environment(self.devices))
            return read_json(folder / METRICS_FILE)

    def _settings(self, seeds: Sequence[int]) -> dict[str, Any]:
        """All that decides the result, and nothing else: no paths and no devices."""
        return {
            "method": self.method,
            "dataset": self.dataset.name,
            "candidates": self.source.settings,
            **({"seed": seeds[0]} if len(seeds) == 1 else {"seeds": list(seeds)}),
            **self.options,
            "config": dataclasses.asdict(self.config),
            "data_digest": self._data_digest,
        }

    @functools.cached_property
    def _data_digest(self) -> str:
        splits = [split for split in (self.dataset, self.dataset.test) if split is not None]
        return digest(*(array for split in splits for array in (split.features, split.labels)))


def _over_seeds(runs: list[Metrics]) -> Metrics:
    """The mean of each figure, and how the test accuracy varies between seeds."""
    figures = [name for name, value in runs[0].items() if isinstance(value, float)]
    means: Metrics = {name: float(np.mean([run[name] for run in runs])) for name in figures}
    if "test_accuracy" in means:
        means["seed_accuracies"] = [run["test_accuracy"] for run in runs]
        means["seed_accuracy_std"] = float(np.std(means["seed_accuracies"], ddof=1))
    if "fold_accuracies" in runs[0]:
        means["fold_accuracies"] = [share for run in runs for share in run["fold_accuracies"]]
    return means
