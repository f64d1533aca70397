"""Fine-tunes DINOv2 on LabelMe's candidate sets, beside the same encoder frozen.

python -m benchmarks.fine_tuning --data_dir=FOLDER    # It holds labelme/train.csv and test.csv.
"""

import argparse
from pathlib import Path

import pandas as pd

import pll_jax


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, default=Path("runs/fine_tuning"))
    parser.add_argument("--side", type=int, default=112)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    folder = flags.data_dir / "labelme"
    photos = pll_jax.load_dataset(folder / "train.csv", image_size=flags.side)
    test = pll_jax.load_dataset(
        folder / "test.csv", image_size=flags.side, label_column="true_label"
    )
    truth = pd.Series(test.class_names)[test.labels].to_numpy()
    backbone = pll_jax.encoder_backbone("dinov2-small", side=flags.side)
    settings = {"backbone": backbone, "hidden": (), "epochs": 3, "batch_size": 16}
    for name, rate in ("frozen", 0), ("fine-tuned", None):
        model = pll_jax.fit(
            photos,
            "cc",
            settings=settings | {"backbone_rate": rate},
            seed=flags.seed,
            output_dir=flags.output_dir / f"{name}-{flags.side}-{flags.seed}",
        )
        predicted = pd.Series(model.class_names)[model.predict(test.features)].to_numpy()
        print(f"{name}: {(predicted == truth).mean():.1%} in {model.train_seconds:.0f} s")


if __name__ == "__main__":
    main()
