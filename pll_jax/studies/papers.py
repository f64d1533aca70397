"""The tables of both papers, and the leaderboard, as lists of cells."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pll_jax._base.files import PathLike
from pll_jax.data.dataset import Dataset, with_test_split
from pll_jax.data.sources import mnist
from pll_jax.data.sources.locations import data_root
from pll_jax.fitting.options import Options
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.methods.registry import lookup
from pll_jax.reading.loading import load_dataset
from pll_jax.studies.candidate_sources import CandidateSource
from pll_jax.studies.cells import Cell, DataFacts
from pll_jax.training.config import Grid, regularisation_grid

# KMNIST's 10,000 test images, split 8,000 to 2,000: for those who lack its training images.
SMALL_KMNIST = "kmnist_test_images"
IMAGE_SETS = {
    "fashion_mnist": "Fashion-MNIST",
    "mnist": "MNIST",
    "kmnist": "KMNIST",
    SMALL_KMNIST: "KMNIST 8,000/2,000",
}
REAL_SETS = {
    "fgnet": "FG-NET",
    "lost": "Lost",
    "msrcv2": "MSRCv2",
    "birdsong": "BirdSong",
    "yahoo_news": "Yahoo! News",
}
UCI_SETS = ("ecoli", "vehicle", "segment", "satimage")

# What the tables call each method.
ON_IMAGES = {"causalpll": "CausalPLL", "proden": "PRODEN", "valen": "VALEN"}
RIVALS = {"sure": "SURE", "paloc": "PALOC", "clpl": "CLPL", "plsvm": "PL-SVM", "plknn": "PL-KNN"}
IN_THE_PAPERS = ON_IMAGES | {"supervised": "Supervised", "mgpll": "MGPLL"} | RIVALS
NAMES = IN_THE_PAPERS | {
    **{name: name.upper() for name in ("cc", "rc", "lws", "cavl", "plcr")},
    "causalpll_plus": "CausalPLL+",
    "pico": "PiCO",
    **{name: name.upper() for name in ("pop", "idgp", "able", "dirk", "alim", "ipal")},
    "plaggd": "PL-AGGD",
    **{name: name for name in ("balanced_cc", "logistic", "mixture_vae", "auto")},  # Our own.
}
TAUS = (16.0, 32.0, 64.0)
# The rows with --preset=conv take up to an hour a run, so they have one set and one seed.
CONV_SET, CONV_TAUS = "fashion_mnist", (16.0, 64.0)
WITH_CONV = ("causalpll", "proden", "valen", "causalpll_plus")
# The terms of CausalPLL's Eq. 7, by the names of their weights.
TERMS = {
    "reconstruction": "the BCE of x",
    "candidate_reconstruction": "the BCE of s",
    "kl_z1": "the KL of z1",
    "kl_z2": "the KL of z2",
    "non_candidate": "L",
    "consistency": "Ψ",
    "variance_ratio": "Ω",
}
WITHOUT: dict[str, tuple[str, ...]] = {f"Without {title}": (name,) for name, title in TERMS.items()}
WITHOUT["L and Ψ alone"] = tuple(n for n in TERMS if n not in ("non_candidate", "consistency"))
# MGPLL's settings I to IV: the fixed parameters of each, and the one that varies.
SETTINGS: dict[str, tuple[dict[str, Any], str]] = {
    "I: varying p, r = 1": ({"r": 1}, "p"),
    "II: varying p, r = 2": ({"r": 2}, "p"),
    "III: varying p, r = 3": ({"r": 3}, "p"),
    "IV: varying epsilon, p = r = 1": ({"p": 1.0, "r": 1}, "epsilon"),
}
ABLATIONS = {
    "no_advn": "No advn",
    "no_advx": "No advx",
    "no_g": "No g",
    "no_aux": "No aux",
    "cls": "CLS",
}
DEPARTURES = {"no_denoising": "No denoising", "no_balance": "No balance"}
AS_PRINTED = "As printed"
WIDE, WIDE_SEEDS = "MGPLL, wide grid", 3
LIKELIHOODS: dict[str, dict[str, str]] = {
    "MGPLL": {},
    "Likelihood": {"target": "likelihood"},
    "Likelihood, no advn": {"target": "likelihood", "ablation": "no_advn"},
}
COUPLED, COUPLED_LEVELS = list(SETTINGS)[-1], (0.1, 0.7)
# With 78 classes and 1,000 rows, every method scores a few percent on FG-NET, which ranks nothing.
LEADERBOARD_SETS = {name: title for name, title in REAL_SETS.items() if name != "fgnet"}
QUICK_ROWS, QUICK_FOLDS, QUICK_STEPS = 1000, 3, 300

# These two have no grid, and defaults made for other data. They get the others' network and steps.
_VAE_GRID = regularisation_grid(["input_dropout"], [0.0], [0.1], [0.3])
_AS_THE_OTHERS = {"min_epochs": 20, "min_steps": 3000, "batch_size": 32}
_VAE_DEFAULTS: dict[str, dict[str, Any]] = {
    "causalpll": _AS_THE_OTHERS | {"encoder_1_hidden": (128, 128)},
    "mixture_vae": _AS_THE_OTHERS
    | {"encoder_hidden": (128, 128), "restarts": 1, "classification_weight": 30.0},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scope:
    """What the user changed about all tables."""

    quick: bool = False
    seed: int = 0
    seeds: Sequence[int] | None = None  # None: as many from `seed` on as a table asks for.
    settings: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    stand_ins: Mapping[str, MethodLike] = dataclasses.field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        own = {name: lookup(method).name for name, method in self.stand_ins.items()}
        return {n: v for n, v in vars(self).items() if n != "stand_ins"} | (
            {"stand_ins": own} if own else {}
        )

    def seeds_for(self, runs: int) -> Sequence[int]:
        return self.seeds or range(self.seed, self.seed + (1 if self.quick else runs))

    @property
    def noise_levels(self) -> list[float]:
        return [0.1, 0.7] if self.quick else [tenths / 10 for tenths in range(1, 8)]

    def cells(
        self,
        dataset: str,
        method: str,
        *,
        grid: Grid | None = None,
        defaults: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        final_settings: Mapping[str, Any] | None = None,
        label: str | None = None,
        runs: int | None = None,
        **fields: Any,
    ) -> list[Cell]:
        """One for each of the `runs` seeds, without its data. `fields` are those of a `Cell`.

        The user's settings replace the table's `defaults`, but not its `settings`.
        """
        is_images = dataset in IMAGE_SETS
        is_short = self.quick and hasattr(lookup(method).config, "min_steps")
        short = {"min_epochs": 1, "min_steps": QUICK_STEPS} if is_short else {}
        given = {**(defaults or {}), **short, **self.settings.get(method, {}), **(settings or {})}
        grid = {} if self.quick else grid
        cell = Cell(
            dataset=DataFacts(dataset, is_images),
            options=Options(
                method=self.stand_ins.get(method, method),
                settings=given,
                grid=grid,
                final_settings=final_settings,
            ),
            folds=None if is_images else QUICK_FOLDS if self.quick else 10,
            label=label or NAMES[method],
            **fields,
        )
        return [
            cell.with_options(seed=seed) for seed in self.seeds_for(runs or (3 if is_images else 1))
        ]


def load(name: str, data_dir: PathLike | None) -> Dataset:
    if name != SMALL_KMNIST:
        return load_dataset(name, data_dir=data_dir)
    return with_test_split(mnist.load_test_images("kmnist", data_root(data_dir)))


def shortened(dataset: Dataset) -> Dataset:
    """A fixed random choice of the training rows, for the quick version."""
    return dataset.take(np.sort(np.random.default_rng(0).permutation(len(dataset))[:QUICK_ROWS]))


def _images(scope: Scope) -> list[Cell]:
    cells = []
    for dataset in IMAGE_SETS:
        for tau in TAUS:
            source = CandidateSource.generated("temperature", tau=tau)
            # The bound sees no candidates, so one run serves every tau.
            for method in [*ON_IMAGES, *["supervised"] * (tau == TAUS[0])]:
                cells += scope.cells(dataset, method, candidates=source, point={"tau": tau})
    return cells


def _conv(scope: Scope) -> list[Cell]:
    cells = []
    for tau in () if scope.quick else CONV_TAUS:
        source, point = CandidateSource.generated("temperature", tau=tau), {"tau": tau}
        for method in [*["supervised"] * (tau == CONV_TAUS[0]), *WITH_CONV]:
            recipe, label = lookup(method).conv_recipe, conv_label(method)
            cells += scope.cells(
                CONV_SET,
                method,
                defaults=recipe,
                label=label,
                runs=1,
                candidates=source,
                point=point,
            )
    return cells


def conv_label(method: str) -> str:
    return f"{NAMES[method]}, conv"


def _without_terms(scope: Scope) -> list[Cell]:
    source, cells = CandidateSource.generated("temperature", tau=TAUS[0]), []
    for label, terms in ({NAMES["causalpll"]: ()} | WITHOUT).items():
        zeros = {f"{term}_weight": 0.0 for term in terms}
        cells += scope.cells(CONV_SET, "causalpll", settings=zeros, label=label, candidates=source)
    return cells


def _controlled(
    scope: Scope, dataset: str, setting: str, level: float, method: str, **fields: Any
) -> list[Cell]:
    fixed, varied = SETTINGS[setting]
    source = CandidateSource.generated("controlled", **fixed, **{varied: level})
    own = {"conditional": varied == "epsilon"} if method == "mgpll" else {}
    fields |= {"settings": own | fields.get("settings", {}), "candidates": source}
    return scope.cells(
        dataset, method, grid={}, point={"setting": setting, "level": level}, **fields
    )


def _synthetic(scope: Scope) -> list[Cell]:
    # One data set at a time, so that its compiled programs serve all its tasks.
    places = itertools.product(UCI_SETS, SETTINGS, scope.noise_levels, ("mgpll", *RIVALS))
    return [cell for place in places for cell in _controlled(scope, *place)]


def _likelihoods(scope: Scope) -> list[Cell]:
    cells = []
    for dataset, label, level in itertools.product(UCI_SETS, LIKELIHOODS, COUPLED_LEVELS):
        settings = LIKELIHOODS[label]
        cells += _controlled(
            scope, dataset, COUPLED, level, "mgpll", label=label, settings=settings
        )
    return cells


def _real_table(scope: Scope) -> list[Cell]:
    from pll_jax.methods.mgpll import WIDE_GRID

    wide = scope.cells("fgnet", "mgpll", grid=WIDE_GRID, label=WIDE, runs=WIDE_SEEDS)
    return _real(scope, "mgpll", *RIVALS) + wide


def _real(scope: Scope, *methods: str, **fields: Any) -> list[Cell]:
    return [c for name in REAL_SETS for m in methods for c in scope.cells(name, m, **fields)]


def _ablated(scope: Scope, labels: Mapping[str, str]) -> list[Cell]:
    cells = _real(scope, "mgpll")
    for ablation, label in labels.items():
        cells += _real(scope, "mgpll", label=label, final_settings={"ablation": ablation})
    return cells


def _departures(scope: Scope) -> list[Cell]:
    printed = _real(scope, "mgpll", label=AS_PRINTED, settings={"objective": "paper"})
    return _ablated(scope, DEPARTURES) + printed


def _leaderboard(scope: Scope) -> list[Cell]:
    cells = []
    for dataset, method in itertools.product(LEADERBOARD_SETS, NAMES):
        own = _VAE_DEFAULTS.get(method)
        cells += scope.cells(dataset, method, defaults=own, grid=_VAE_GRID if own else None)
    return cells


CELLS: dict[str, Callable[[Scope], list[Cell]]] = {
    "leaderboard": _leaderboard,
    "causalpll_1": lambda scope: _images(scope) + _conv(scope),
    "causalpll_ablation": _without_terms,
    "mgpll_1": lambda _: [],  # It has the sizes of the real data sets.
    "mgpll_2": _synthetic,
    "mgpll_3": _real_table,
    "mgpll_4": lambda scope: _ablated(scope, ABLATIONS),
    "mgpll_departures": _departures,
    "mgpll_likelihood": _likelihoods,
}
