"""The digest of a user's code follows what it computes, and nothing else."""

import re
import types

import jax
import numpy as np
import pytest

import pll_jax
from pll_jax.methods.registry import configure, program_digest
from tests.helpers import blobs, run_python
from tests.methods.plain import IMAGES

SOURCE = """
import dataclasses
import flax.linen as nn, jax, jax.numpy as jnp, numpy as np, optax, pll_jax
from pll_jax.methods.registry import configure, program_digest

SIGN, SCALES, WEIGHTS = 1, [1.0, 2.0], np.ones(4000, "f4")
LOG, CALLS, FITS = [], {"fit": 0}, 0

def loss(logits, candidates, confidences):
    return SIGN * pll_jax.losses.cc_loss(logits, candidates) * jnp.sum(WEIGHTS)

class Features(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.relu(nn.Dense(3)(x))

class Ridge:
    def solve(self, x, y):
        return np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)

def logits(state, x):
    return SIGN * x @ state["weights"]

def build(config, task):
    def fit(key, x, mask, hyper):
        global FITS
        FITS += 1
        CALLS["fit"] += 1
        LOG.append(len(x))
        assert config.scaling not in {"one", "two", "three"}
        return {"weights": SCALES[1] * WEIGHTS.mean() * Ridge().solve(np.array(x), np.array(mask))}
    return pll_jax.Solver(fit=fit, logits=logits)

def build_phases(config, task):
    return pll_jax.Method(
        init=lambda key, summary: {"weights": jnp.ones((6, 4))},
        step=lambda key, state, batch, context: (state, {}, {"loss": 3.0 * context.phase}),
        logits=lambda state, x: x.reshape(-1, 6) @ state["weights"],
        next_phase=lambda state, rows, x, is_real: ({"weights": state["weights"] / 7}, rows),
        first_phase=0.25,
    )

def build_host(config, task):
    def step(key, state, batch, context):
        return jax.pure_callback(lambda s: {"weights": s["weights"] - 5}, state, state), {}, {}
    return dataclasses.replace(build_phases(config, task), step=step)

TINY = {"hidden": (), "shift": 0}
CASES = {
    "loss": (pll_jax.method_from_loss("mine", loss), TINY),
    "backbone": ("cc", TINY | {"backbone": Features()}),
    "tandem": ("tandem", TINY | {"backbone": Features()}),
    "optimizer": ("plsvm", {"optimizer": optax.sgd(lambda step: 0.1 / (step + 1))}),
    "solver": (pll_jax.MethodDefinition("mine", build, config=pll_jax.BaseConfig()), {}),
    "phases": (pll_jax.MethodDefinition("mine", build_phases), {}),
    "callback": (pll_jax.MethodDefinition("mine", build_host), {}),
}

def digest_of(case, task=pll_jax.methods.Task(input_shape=(2, 3), num_classes=4), **changes):
    method, settings = CASES[case]
    return program_digest(method, configure(method, settings | changes), task)

if __name__ == "__main__":
    print(*map(digest_of, CASES))
"""


def load(source=SOURCE):
    module = types.ModuleType("mine")
    exec(source, vars(module))
    return module


@pytest.fixture(scope="module")
def digests():
    mine = load()
    return {case: mine.digest_of(case) for case in mine.CASES}


@pytest.mark.parametrize(
    ("case", "old", "new"),
    [
        ("loss", "return SIGN * pll_jax", "return -SIGN * pll_jax"),
        ("loss", 'np.ones(4000, "f4")', "np.float32(np.arange(4000) != 2000)"),
        ("backbone", "nn.relu", "nn.tanh"),
        ("tandem", "nn.relu", "nn.tanh"),
        ("optimizer", "0.1 / (step", "0.1 * (step"),
        ("solver", "= 1, [", "= -1, ["),
        ("solver", "[1.0, 2.0]", "[1.0, 3.0]"),
        ("solver", 'np.ones(4000, "f4")', "np.float32(np.arange(4000) != 2000)"),
        ("solver", "x + np.eye", "x - np.eye"),
        ("phases", "3.0 *", "4.0 *"),
        ("phases", "/ 7", "/ 8"),
        ("phases", "0.25", "0.5"),
        ("callback", "- 5", "+ 5"),
    ],
)
def test_a_change_of_the_code_changes_it(digests, case, old, new):
    assert SOURCE.count(old) == 1
    assert load(SOURCE.replace(old, new)).digest_of(case) != digests[case]


def test_a_gradient_method_may_be_rewritten_if_it_computes_the_same(digests):
    mine = load(re.sub(r"(return|lambda step:|lambda key, summary:) ", r"\1 len([]) or ", SOURCE))
    same = [case for case in digests if mine.digest_of(case) == digests[case]]
    assert same == ["loss", "backbone", "tandem", "optimizer", "phases"]


def test_another_process_with_other_devices_paths_and_lines_gets_the_same(digests, tmp_path):
    (tmp_path / "moved.py").write_text(f"# A comment.\n\n{SOURCE}")
    assert run_python(tmp_path / "moved.py", devices=2)[0].split() == list(digests.values())


def test_traced_settings_leave_it_alone_and_built_in_methods_have_none(digests):
    assert load().digest_of("loss", learning_rate=0.5, scaling="root") == digests["loss"]
    assert program_digest("cc", configure("cc", {"backbone": "conv"}), IMAGES) is None


def test_logs_and_counters_leave_it_alone(digests):
    mine = load()
    pll_jax.fit(blobs(16), mine.CASES["solver"][0], progress=False)
    assert mine.digest_of("solver") == digests["solver"]
    assert (mine.LOG, mine.CALLS, mine.FITS) == ([16], {"fit": 1}, 1)


def test_it_follows_a_solver_into_the_users_other_modules():
    def digest_with(factor):
        mine = load(SOURCE.replace("return SIGN * x @", "return helpers.scaled(x) @"))
        mine.helpers = load(f"scaled = lambda x: {factor} * x")
        return mine.digest_of("solver")

    assert digest_with(1) == digest_with(1) != digest_with(2)


def test_a_faulty_method_has_one_too():
    builds = lambda config, task: {}["weights"], lambda config, task: None
    methods = [pll_jax.MethodDefinition("faulty", build) for build in builds]
    assert len({program_digest(one, one.config, IMAGES) for one in methods} - {None}) == 2


@pytest.mark.parametrize("case", ["loss", "solver"])
def test_a_changed_global_is_compiled_anew(case):
    mine, data = load(), blobs(16)
    (method, settings), task = (
        mine.CASES[case],
        pll_jax.methods.Task(input_shape=(6,), num_classes=4),
    )
    settings = settings and settings | {"epochs": 40, "learning_rate": 0.1}

    def accuracy():
        model = pll_jax.fit(data, method, settings=settings, progress=False)
        return np.mean(model.predict(data.features) == data.labels)

    assert accuracy() > 0.7
    mine.SIGN = -1
    mine.digest_of(case, task, **settings)
    assert accuracy() < 0.3


def test_the_users_own_compiled_functions_are_dropped_when_it_changes(monkeypatch):
    mine, calls = load(), []
    monkeypatch.setattr(jax, "clear_caches", lambda: calls.append(mine.SIGN))
    for mine.SIGN in (1, 1, -1, -1):
        mine.digest_of("solver")
    assert calls == [-1]
