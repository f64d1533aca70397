"""Describes the public interface of the importable pll_jax, and compares two such descriptions.

As a script it writes the listing of a release, and replaces none. Only then does it use private
parts of that release, to learn which names there are to ask for.

PYTHONPATH=FOLDER_OF_THE_RELEASE python tests/stored/interface.py
"""

import argparse
import contextlib
import dataclasses
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import pll_jax
from pll_jax.cli.main import main

LISTING = Path(__file__).parent / "interface-0.1.0.json"

LABELS = np.arange(12) % 3
MASK = np.eye(3, dtype=bool)[LABELS] | (np.arange(12)[:, None] % 5 == np.arange(3))
IMAGES = (np.arange(12 * 16) * 37 % 101).reshape(12, 4, 4) / 100
DATA = {"tables": pll_jax.Dataset(IMAGES[:, 0], MASK), "images": pll_jax.Dataset(IMAGES, MASK)}

# What the manual promises to a user's method. The other fields of these objects are private.
GIVEN = {
    "task": ("input_shape", "num_features", "num_classes", "pixels"),
    "summary": ("sample", "feature_min", "feature_max", "class_frequencies"),
    "batch": ("features", "candidates", "ids", "rows"),
    "context": ("step", "total_steps", "progress", "hyper", "mean", "draw", "phase"),
}

# absl's flags are global, so each script needs a process. Forks share the slow imports.
_HELP_OF_EACH = """
import os, runpy, sys
from pll_jax import compare
for name in sys.argv[1:]:
    if os.fork() == 0:
        sys.argv[1:] = ["--helpxml"]
        runpy.run_module(f"experiments.{name}", run_name="__main__", alter_sys=True)
        sys.exit()
    os.wait()
"""


def breaks(released, current, path=()):
    """What would break a program that was written for `released`. Additions do not."""
    where, rule = " > ".join(path), path[-1] if path else None
    if isinstance(released, dict) and isinstance(current, dict):
        found = [f"{' > '.join((*path, key))} is gone" for key in released if key not in current]
        for key in filter(current.__contains__, released):
            found += breaks(released[key], current[key], (*path, key))
        return found
    if isinstance(released, list) and isinstance(current, list):
        if rule == "required":
            return [f"{where} has gained {name}" for name in current if name not in released]
        if rule != "positional":
            return [f"{where} has lost {name}" for name in released if name not in current]
        current = current[: len(released)]
    return [] if released == current else [f"{where} was {released} and is {current}"]


def exported():
    """Every name in an `__all__`, with its arguments."""
    found = {}
    for module in (pll_jax, pll_jax.data, pll_jax.losses):
        for name in module.__all__:
            value = getattr(module, name)
            # Model's constructor takes private parts: only `fit` and `load_model` call it.
            entry = _signature(value) if callable(value) and value is not pll_jax.Model else {}
            if inspect.isclass(value):
                entry["bases"] = [base.__name__ for base in value.__mro__[1:] if _is_public(base)]
            found[f"{module.__name__}.{name}"] = entry
    return found


def objects():
    """The members of the public classes, and what a user's method is given, from tiny fits."""
    found, data = {}, DATA["tables"]
    method, solver = _register_probes(found)
    model = pll_jax.fit(data, "probe_method", progress=False)
    pll_jax.fit(data, "probe_solver", progress=False)  # First, so that it is noted with all rows.
    frame = pd.DataFrame(data.features, columns=list("abcd"))
    estimator = pll_jax.PartialLabelClassifier("probe_solver", folds=2).fit(frame, MASK)
    instances = {
        "BaseConfig": pll_jax.BaseConfig(),
        "CandidateEncoder": pll_jax.CandidateEncoder().fit(MASK),
        "Comparison": pll_jax.compare(data, ["probe_solver"], folds=2, progress=False),
        "Config": pll_jax.Config(),
        "CrossValidation": pll_jax.cross_validate(data, "probe_solver", folds=2, progress=False),
        "Dataset": data,
        "Method": method,
        "Model": model,
        "Model from a search": estimator.model_,
        "PartialLabelClassifier": estimator,
        "Solver": solver,
    }
    for title, instance in instances.items():
        for name in dir(instance):
            if name == "__len__" or not (name.startswith("_") or _is_sklearns_own(name)):
                value = getattr(instance, name, None)
                is_own = inspect.ismethod(value) and name not in ("get_params", "set_params")
                found[f"{title}.{name}"] = _signature(value) if is_own else {}
    return found


def defaults(title):
    """Each setting's default, for a title such as "mgpll on tables with objective=paper"."""
    method, _, kind, *variant = title.split()
    settings = dict(assignment.split("=") for assignment in variant[1:])
    # A marked setting hides its own default, so a second call marks another.
    first = _config_of(method, DATA[kind], settings, marked="scaling")
    other = next(name for name in first if name not in settings)
    both = first | _config_of(method, DATA[kind], settings, marked=other)
    return {name: repr(value) for name, value in both.items()}


def subcommand(name):
    """The arguments of ``pll-jax NAME``, from the parser that would print its help."""
    with (
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        contextlib.suppress(SystemExit),
    ):
        main([*name.split()[1:], "--help"])
    actions = print_help.call_args.args[0]._actions
    found = {
        "positional": [action.dest for action in actions if not action.option_strings],
        "required": [action.dest for action in actions if action.required],
    }
    for action in actions:
        kind = "switch" if action.nargs == 0 else getattr(action.type, "__name__", "str")
        entry = {"type": kind, "default": repr(action.default)}
        if isinstance(action, argparse._AppendAction):
            entry["repeats"] = True
        if action.choices:
            entry["choices"] = list(action.choices)
        found |= dict.fromkeys(action.option_strings or [action.dest], entry)
    return found


def experiments(names):
    """By name, the flags of ``python -m experiments.NAME``."""
    command = [sys.executable, "-c", _HELP_OF_EACH, *names]
    root = Path(pll_jax.__file__).parent.parent
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    pages = re.findall(r"<AllFlags>.*?</AllFlags>", result.stdout, re.DOTALL)
    assert len(pages) == len(names), result.stderr
    return dict(zip(names, map(_flags_in, pages), strict=True))


def _flags_in(page):
    found = {}
    for flag in ElementTree.fromstring(page).iter("flag"):
        if flag.findtext("key"):  # The others are absl's own.
            entry = {"type": flag.findtext("type"), "default": flag.findtext("default")}
            if choices := [choice.text for choice in flag.iter("enum_value")]:
                entry["choices"] = choices
            found[f"--{flag.findtext('name')}"] = entry
    return found


def _signature(function):
    if inspect.isclass(function) and issubclass(function, Exception):
        return {}
    all_of_them = inspect.signature(function).parameters.values()
    named = [p for p in all_of_them if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    entry = {
        "positional": [p.name for p in named if p.kind is not p.KEYWORD_ONLY],
        "keywords": [p.name for p in named if p.kind is not p.POSITIONAL_ONLY],
        "required": [p.name for p in named if p.default is p.empty],
        "defaults": {
            p.name: "a function" if callable(p.default) else repr(p.default)
            for p in named
            if p.default is not p.empty
        },
    }
    if variadic := [p.kind.description for p in all_of_them if p not in named]:
        entry["variadic"] = variadic
    return entry


def _is_public(base):
    if base.__module__.startswith("pll_jax"):
        return base.__name__ in pll_jax.__all__
    return base.__module__ in ("builtins", "sklearn.base") and base is not object


def _is_sklearns_own(name):
    """Metadata routing varies with scikit-learn's version."""
    return name == "get_metadata_routing" or name.endswith("_request")


class _ConfiguredError(BaseException):
    """No Exception, so that nothing on its way takes it for a failure of the method."""


def _config_of(method, data, settings, *, marked):
    """Stops `fit` as it makes its config: training every method twice would take minutes."""
    mark, check = "marked", pll_jax.BaseConfig.__post_init__

    def stop(config):
        if getattr(config, marked, None) is mark:
            raise _ConfiguredError(config)
        check(config)

    try:
        with mock.patch.object(pll_jax.BaseConfig, "__post_init__", stop):
            pll_jax.fit(data, method, settings=settings | {marked: mark})
    except _ConfiguredError as stopped:
        (config,) = stopped.args
        return {
            f.name: vars(config)[f.name] for f in dataclasses.fields(config) if f.name != marked
        }
    raise AssertionError(f"{method} made no config of its settings.")


def _register_probes(found):
    """A Method and a Solver that note in `found` what they are given."""

    def described(value):
        if isinstance(value, dict):
            return {name: described(part) for name, part in value.items()}
        if isinstance(value, jax.Array | np.ndarray):
            return f"{value.dtype}{list(value.shape)}"
        return _signature(value) if callable(value) else repr(value)

    def note(title, value):
        for name in GIVEN[title]:
            if hasattr(value, name):
                part = getattr(value, name)
                part = {"rate": part.rate} if name == "hyper" else part
                found.setdefault(f"{title}.{name}", described(part))

    def note_call(title, *arguments):
        found.setdefault(title, {str(at): described(one) for at, one in enumerate(arguments)})

    def logits(state, features):
        return features @ state["weights"]

    def init(key, summary):
        note("summary", summary)
        return {"weights": jnp.zeros((4, 3))}

    def init_rows(candidates):
        note_call("call of init_rows", candidates)
        return {"visits": jnp.zeros(len(candidates))}

    def step(key, state, batch, context):
        note("batch", batch)
        note("context", context)
        noise = context.draw(jax.random.normal, key, batch.candidates.shape)
        update = context.hyper.rate * context.mean(batch.features.T @ noise)
        return {"weights": state["weights"] + update}, batch.rows, {"loss": context.progress}

    def next_phase(state, rows, features, is_real):
        note_call("call of next_phase", state, rows, features, is_real)
        return state, rows

    def check(candidates):
        note_call("call of check", candidates)
        return ()

    def fit(key, features, candidates, hyper):
        note_call("call of fit", key, features, candidates, hyper.rate)
        return {"weights": np.asarray(features).T @ np.asarray(candidates, np.float32)}

    method = pll_jax.Method(
        init=init,
        step=step,
        logits=logits,
        init_rows=init_rows,
        next_phase=next_phase,
        first_phase=0.5,
    )
    solver = pll_jax.Solver(fit=fit, logits=logits, check=check)

    def build(config, task):
        note("task", task)
        found["config"] = {"rate": repr(config.rate), "batch_size": repr(config.batch_size)}
        return method

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class MethodConfig(pll_jax.Config):
        rate: float = pll_jax.setting(0.5, traced=True)

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class SolverConfig(pll_jax.BaseConfig):
        rate: float = pll_jax.setting(0.5, traced=True)

    pll_jax.register_method("probe_method", build, config=MethodConfig(epochs=2, batch_size=6))
    pll_jax.register_method("probe_solver", lambda *_: solver, config=SolverConfig())
    return method, solver


def _of_the_release():
    from pll_jax.methods.registry import method_names
    from pll_jax.reading.layout import Layout
    from pll_jax.reading.loading import _LOADERS

    titles = [f"{method} on {kind}" for method in method_names() for kind in DATA]
    titles += [f"mgpll on {kind} with objective=paper" for kind in DATA]
    commands = ["pll-jax", *(f"pll-jax {c}" for c in subcommand("pll-jax")["command"]["choices"])]
    scripts = sorted((Path(pll_jax.__file__).parent.parent / "experiments").glob("*.py"))
    return {
        "exported": exported(),
        "objects": objects(),
        "methods": {title: defaults(title) for title in titles},
        "data": {
            "names": list(_LOADERS),
            "options": [field.name for field in dataclasses.fields(Layout)],
        },
        "commands": {name: subcommand(name) for name in commands},
        "experiments": experiments([script.stem for script in scripts]),
    }


def _as_text(listing):
    """JSON with a line for each entry."""
    sections = (
        f" {json.dumps(title)}: {{\n"
        + ",\n".join(f"  {json.dumps(name)}: {json.dumps(one)}" for name, one in entries.items())
        + "\n }"
        for title, entries in listing.items()
    )
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    text = _as_text(_of_the_release())
    with LISTING.open("x") as file:
        file.write(text)
