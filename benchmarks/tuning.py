"""Gives PRODEN and VALEN on images as many trials as CausalPLL's defaults had: eleven.

python -m benchmarks.tuning --methods proden valen

Each trial trains on 48,000 images of Fashion-MNIST with uniform candidates, and is scored by how
often it predicts a candidate on the other 12,000. The same command again resumes.
"""

import argparse
from pathlib import Path

import pll_jax

TRAINING_ROWS = 48_000
# Changes to the defaults. VALEN spends four of its trials on what is its own.
SHARED: list[dict[str, float]] = [
    {},
    {"learning_rate": 1e-3},
    {"learning_rate": 4e-3},
    {"weight_decay": 0.2},
    {"input_dropout": 0.0},
    {"input_dropout": 0.2},
    {"hidden_dropout": 0.25},
]
TRIALS: dict[str, list[dict[str, float]]] = {
    "proden": [
        *SHARED,
        {"weight_decay": 0.01},
        {"hidden_dropout": 0.0},
        {"batch_size": 128},
        {"input_dropout": 0.2, "hidden_dropout": 0.25},
    ],
    "valen": [
        *SHARED,
        {"warm_up": 0.5},
        {"compatibility_weight": 20.0},
        {"kl_weight": 0.01},
        {"reconstruction_weight": 0.1},
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--data_dir")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/tuning"))
    flags = parser.parse_args()
    images = pll_jax.load_dataset("fashion_mnist", data_dir=flags.data_dir)
    sets = pll_jax.data.uniform_candidates(images.labels, images.num_classes, q=0.5)
    training = pll_jax.Dataset(images.features[:TRAINING_ROWS], sets[:TRAINING_ROWS])
    held_out, held_out_sets = images.features[TRAINING_ROWS:], sets[TRAINING_ROWS:]
    for method in flags.methods:
        for number, settings in enumerate(TRIALS[method]):
            folder = flags.output_dir / f"{method}-{number}"
            model = pll_jax.fit(training, method, settings=settings, output_dir=folder)
            covered = held_out_sets[range(len(held_out)), model.predict(held_out)]
            print(f"{method} {settings}: {covered.mean():.2%}", flush=True)


if __name__ == "__main__":
    main()
