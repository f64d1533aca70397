import numpy as np
import pytest

from pll_jax.metrics.latents import active_units, fault_of, probe_accuracy

RNG = np.random.default_rng(0)
LABELS, NOISE = np.arange(600) % 3, RNG.normal(size=(600, 3))


def test_a_unit_is_active_if_it_varies():
    assert active_units(NOISE * [1, 0.2, 0.05] + 7) == 2


def test_a_probe_of_all_units_finds_the_class_however_small_its_trace():
    for codes, expected in ((NOISE, 1 / 3), (1e-4 * (NOISE + 9 * np.eye(3)[LABELS]), 1)):
        found = probe_accuracy(codes[:300], LABELS[:300], codes[300:], LABELS[300:], all_units=True)
        assert found == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize(
    ("units", "z1", "z2", "kind"),
    [(0, 0.9, 0.9, "dead"), (3, 0.6, 0.9, "leak"), (3, 0.4, 0.9, None), (3, 0.15, 0.12, None)],
)
def test_faults(units, z1, z2, kind):
    latents = {"z1_class_accuracy": z1, "z2_class_accuracy": z2, "chance_class_accuracy": 0.1}
    fault = fault_of(latents | {"z1_active_units": units})
    assert (fault and fault.kind) == kind


def test_a_probe_reads_only_the_units_that_are_active():
    labels, noise = np.arange(200) % 2, np.random.default_rng(0).normal(size=200)
    for size, expected in (1, 1), (0.01, 0.5):
        codes = np.c_[noise, size * labels]
        assert probe_accuracy(codes, labels, codes, labels) == pytest.approx(expected, abs=0.08)
