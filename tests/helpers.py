import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

from pll_jax import Dataset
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
    flags = f"--xla_force_host_platform_device_count={devices}"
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


def assert_trees_equal(first, second):
    assert jax.tree.leaves(first)
    jax.tree.map(np.testing.assert_array_equal, first, second)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
