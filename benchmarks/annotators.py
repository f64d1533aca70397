"""Scores ``pll-jax fit`` on real votes, beside other ways to aggregate them.

python -m benchmarks.annotators --data_dir=FOLDER --output_dir=runs/annotators

The rivals get the same features. Each settles on one label a row, and a logistic regression then
learns from those. True labels only score. The same command again resumes.
"""

import argparse
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

import pll_jax
from pll_jax._base.files import read_json, write_json
from pll_jax.features.inputs import Inputs
from pll_jax.reading.files import read_file
from pll_jax.reading.layout import Layout

SETS = ("labelme", "music", "cifar10n", "banking77")
RIVALS = ("majority_vote", "dawid_skene", "cleanlab")


class Problem(NamedTuple):
    train: Path
    layout: dict[str, Any]
    test: Path
    truth: np.ndarray
    test_truth: np.ndarray


def problem_in(folder: Path) -> Problem:
    layout = {"votes": folder / "votes.csv"} if (folder / "votes.csv").exists() else {}
    if (path := folder / "first_12000.npz").exists():
        examples = read_file(path, Layout.of(layout))
        assert examples.test is not None
        names = np.array(examples.class_names)
        return Problem(path, layout, path, names[examples.labels], names[examples.test.labels])
    truths = (pd.read_csv(folder / f"{name}.csv")["true_label"] for name in ("train_truth", "test"))
    return Problem(folder / "train.csv", layout, folder / "test.csv", *map(np.asarray, truths))


def score_ours(problem: Problem, seed: int) -> dict[str, float]:
    started = time.monotonic()
    fit = pll_jax.fit_file(problem.train, seed=seed, **problem.layout)
    assert fit.model
    seconds, table = time.monotonic() - started, fit.model.predict_table(problem.test, coverage=0.9)
    sets = table["prediction_set"].str.split("|")
    return {
        "labels": np.mean(fit.labels["label"] == problem.truth),
        "test": np.mean(table["prediction"] == problem.test_truth),
        "confidence": fit.labels["confidence"].mean(),
        "coverage": float(np.mean([t in s for t, s in zip(problem.test_truth, sets, strict=True)])),
        "set_size": sets.map(len).mean(),
        "noise": fit.model.search["noise"],
        "seconds": seconds,
    }


def score_rival(problem: Problem, rival: str, seed: int) -> dict[str, float]:
    examples = read_file(problem.train, Layout.of(problem.layout), pretrained=True)
    inputs = Inputs.fit(examples.features, examples.raw_columns, "auto")
    test = examples.test.features if examples.test else pd.read_csv(problem.test)
    if "images" in examples.raw_columns.values():
        test["photo"] = [str(problem.test.parent / path) for path in test["photo"]]
    x, test_x = (inputs.apply(r, progress=True) for r in (examples.features, test))
    x, test_x = map(StandardScaler().fit(x).transform, (x, test_x))
    folds, rng = KFold(5, shuffle=True, random_state=seed), np.random.default_rng(seed)

    def classifier(labels: np.ndarray) -> Any:
        grid, held_out = {"C": [1e-3, 1e-2, 1e-1]}, [next(folds.split(x))]
        return GridSearchCV(LogisticRegression(max_iter=200), grid, cv=held_out).fit(x, labels)

    counts = examples.candidates.astype(float)  # Without votes, each candidate counts as one.
    if annotations := examples.annotations:
        vote, label = np.nonzero(annotations.votes)
        columns = {"task": annotations.rows[vote], "worker": annotations.voters[vote]}
        votes, counts = pd.DataFrame(columns | {"label": label}), np.zeros(counts.shape)
        np.add.at(counts, (votes["task"], label), 1)
    labels = np.argmax(counts + rng.random(counts.shape) / 2, axis=1)
    if rival == "dawid_skene":
        from crowdkit.aggregation import DawidSkene

        labels = DawidSkene(n_iter=100).fit_predict(votes).sort_index().to_numpy(int)
    elif rival == "cleanlab":
        from cleanlab.multiannotator import get_label_quality_multiannotator

        best = classifier(labels).best_estimator_
        shares = cross_val_predict(best, x, labels, cv=folds, method="predict_proba")
        table = votes.pivot_table("label", "task", "worker", aggfunc="first")
        found = get_label_quality_multiannotator(table, shares, verbose=False)
        labels = found["label_quality"]["consensus_label"].to_numpy(int)
    names = np.array(examples.class_names)
    return {
        "labels": np.mean(names[labels] == problem.truth),
        "test": np.mean(names[classifier(labels).predict(test_x)] == problem.test_truth),
    }


def kept(path: Path, score: Callable[[], dict[str, float]]) -> dict[str, float]:
    if not path.exists():
        write_json(path, {name: float(value) for name, value in score().items()})
    return read_json(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True, help="It has a folder a set.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/annotators"))
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--methods", nargs="+", default=("pll_jax", *RIVALS))
    parser.add_argument("--seeds", nargs="+", type=int, default=(0, 1, 2))
    arguments, rows = parser.parse_args(), []
    arguments.output_dir.mkdir(parents=True, exist_ok=True)
    for name in arguments.sets:
        problem = problem_in(arguments.data_dir / name)
        for method in arguments.methods:
            if name == "banking77" and method in RIVALS[1:]:
                continue  # It has sets, and no annotators to model.
            for seed in arguments.seeds:
                score = functools.partial(score_rival, problem, method, seed)
                if method == "pll_jax":
                    score = functools.partial(score_ours, problem, seed)
                scores = kept(arguments.output_dir / f"{name}-{method}-{seed}.json", score)
                rows.append({"set": name, "method": method, **scores})
    print(pd.DataFrame(rows).groupby(["set", "method"], sort=False).mean().round(4).to_string())


if __name__ == "__main__":
    main()
