import contextlib
import io
import logging
import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from absl.testing import flagsaver

from pll_jax import Dataset
from pll_jax.cli import script_flags
from pll_jax.data import uniform_candidates

ROOT = Path(__file__).parent.parent


def blobs(rows=200, *, features=6, classes=4, q=0.4, seed=0):
    """Well separated classes of real-valued features, with uniform candidates."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    centers = 3 * np.random.default_rng(99).normal(size=(classes, features))
    values = 10 + centers[labels] + rng.normal(size=(rows, features))
    return Dataset(values, uniform_candidates(labels, classes, q=q, seed=seed), labels=labels)


def start_python(*arguments, cwd=ROOT, devices=1, path=ROOT):
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count={devices}"
    env = os.environ | {"PYTHONPATH": str(path), "XLA_FLAGS": flags}
    if devices > 1:
        env["JAX_PLATFORMS"] = "cpu"
    command = [sys.executable, *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=cwd, env=env, stdout=pipe, stderr=pipe, text=True)


def run_python(*arguments, status=0, **options):
    """Returns standard output and standard error."""
    with start_python(*arguments, **options) as process:
        stdout, stderr = process.communicate()
    assert process.returncode == status, stderr
    return stdout, stderr


def run_script(name, *flags, cwd, status=0):
    """``python -m experiments.NAME`` in this process, whose imports and programs it then shares."""
    root, stdout, stderr = logging.getLogger(), io.StringIO(), io.StringIO()
    level = root.level
    with (
        flagsaver.flagsaver(),
        mock.patch.object(sys, "argv", [name, *map(str, flags)]),
        mock.patch.object(root, "handlers", list(root.handlers)),
        mock.patch("faulthandler.enable"),
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as stop,
    ):
        runpy.run_module(f"experiments.{name}", run_name="__main__", alter_sys=True)
    root.setLevel(level)
    script_flags._load.cache_clear()
    assert (stop.value.code or 0) == status, stderr.getvalue()
    return stdout.getvalue(), stderr.getvalue()


def assert_trees_equal(first, second):
    assert jax.tree.leaves(first)
    jax.tree.map(np.testing.assert_array_equal, first, second)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
