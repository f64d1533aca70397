"""Scores the labels that we infer from real votes, beside other ways to aggregate them.

python -m benchmarks.votes --data_dir=FOLDER --output_dir=runs/votes

Each folder in FOLDER has votes.csv (item, annotator, label), truth.csv and perhaps items.csv with
the items' text. True labels only score, and answer the simulated audits. The same command again
resumes.
"""

import argparse
import functools
import logging
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

import pll_jax
from benchmarks.annotators import kept
from pll_jax.labels.audit import calibrate, share_right
from pll_jax.labels.inference import models_for
from pll_jax.reading.files import read_file
from pll_jax.reading.layout import Layout

DEVELOPMENT = ["adult", "bluebirds", "web", "trec_relevance", "zencrowd_in", "rte"]
DEVELOPMENT += ["llm_emotion", "llm_judge", "ws_trec"]
AUDITS, AUDITED = 200, 100

# From votes to each item's probabilities, with the items as the index and the classes as columns.
Aggregator = Callable[[pd.DataFrame], pd.DataFrame]


def majority(votes: pd.DataFrame) -> pd.DataFrame:
    return votes.groupby("task")["label"].value_counts(normalize=True).unstack(fill_value=0)


def ours() -> Aggregator:
    aggregate = pll_jax.aggregate
    return lambda votes: aggregate(votes).probabilities


def crowd_kit(name: str) -> Aggregator:
    from crowdkit import aggregation

    return lambda votes: getattr(aggregation, name)().fit(votes).probas_


def cleanlab() -> Aggregator:
    """It needs a classifier's probabilities, and gets the vote shares in their place."""
    from cleanlab.multiannotator import get_label_quality_multiannotator

    def aggregate(votes: pd.DataFrame) -> pd.DataFrame:
        shares = majority(votes).sort_index(axis=1)
        found = get_label_quality_multiannotator(_wide(votes), shares.to_numpy(), verbose=False)
        label, score = (
            found["label_quality"][[f"consensus_{name}"]].to_numpy(float)
            for name in ("label", "quality_score")
        )
        is_chosen = label == np.arange(shares.shape[1])
        return pd.DataFrame(is_chosen * score, shares.index, shares.columns)

    return aggregate


def snorkel() -> Aggregator:
    from snorkel.labeling.model import LabelModel

    def aggregate(votes: pd.DataFrame) -> pd.DataFrame:
        table, classes = _wide(votes).fillna(-1).astype(int), sorted(votes["label"].unique())
        model = LabelModel(cardinality=len(classes), verbose=False)
        model.fit(table.to_numpy(), seed=0, progress_bar=False)
        return pd.DataFrame(model.predict_proba(table.to_numpy()), table.index, classes)

    return aggregate


# Each imports its library, which is not timed.
AGGREGATORS: dict[str, Callable[[], Aggregator]] = {
    "pll_jax": ours,
    "majority": lambda: majority,
    "dawid_skene": functools.partial(crowd_kit, "DawidSkene"),
    "one_coin": functools.partial(crowd_kit, "OneCoinDawidSkene"),
    "glad": functools.partial(crowd_kit, "GLAD"),
    "mace": functools.partial(crowd_kit, "MACE"),
    "cleanlab": cleanlab,
    "snorkel": snorkel,
}


def score_aggregator(folder: Path, method: str) -> dict[str, float]:
    votes, aggregate = _votes(folder), AGGREGATORS[method]()
    started, cpu_started = time.monotonic(), time.process_time()
    probabilities = aggregate(votes)
    times = {"seconds": time.monotonic() - started, "cpu": time.process_time() - cpu_started}
    return _score(folder, probabilities) | times


def score_audits(folder: Path) -> dict[str, float]:
    """No model of the votes sees an audit, so all the audits share their fits."""
    examples = read_file(_votes(folder), Layout.of({}))
    assert examples.annotations
    given = examples.annotations, examples.candidates
    scores = np.stack([model.fit(*given).scores for model in models_for(*given, "auto")])
    truth = _truth(folder, pd.Index(examples.row_ids), pd.Index(examples.class_names))
    scores, truth, results = scores[:, truth >= 0], truth[truth >= 0], []
    for seed in range(AUDITS):
        audited, others = np.split(np.random.default_rng(seed).permutation(len(truth)), [AUDITED])
        choice, shift, sharpness, found = calibrate(scores[:, audited], truth[audited])
        posterior = softmax(sharpness * (scores[choice] + shift), axis=1)
        is_right = share_right(posterior, truth)
        right, confidence = is_right[others].mean(), posterior[others].max(axis=1).mean()
        holds = found["low"] <= is_right.mean() <= found["high"]
        results.append({"right": right, "gap": abs(confidence - right), "interval_holds": holds})
    return pd.DataFrame(results).mean().to_dict()


def score_with_text(folder: Path, seed: int) -> dict[str, float]:
    items = _read(folder / "items.csv")
    fit = pll_jax.fit_file(items, votes=folder / "votes.csv", seed=seed, progress=False)
    assert fit.model
    assert fit.model.training_rows
    table = pd.DataFrame(fit.model.training_rows.posterior, items["item"], fit.model.class_names)
    return _score(folder, table[table.index.isin(_votes(folder)["task"])])


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def _votes(folder: Path) -> pd.DataFrame:
    return _read(folder / "votes.csv").rename(columns={"item": "task", "annotator": "worker"})


def _wide(votes: pd.DataFrame) -> pd.DataFrame:
    codes = pd.factorize(votes["label"], sort=True)[0]
    return votes.assign(label=codes).pivot_table("label", "task", "worker", aggfunc="first")


def _truth(folder: Path, items: pd.Index, classes: pd.Index) -> np.ndarray:
    """Each item's true class, or -1 if it is not known."""
    labels = _read(folder / "truth.csv").set_index("item").iloc[:, 0].reindex(items.astype(str))
    truth = classes.get_indexer(labels)
    assert (truth >= 0).sum() == labels.count(), "A true label is none of the voted classes."
    return truth


def _score(folder: Path, probabilities: pd.DataFrame) -> dict[str, float]:
    truth = _truth(folder, probabilities.index, probabilities.columns)
    known = probabilities.to_numpy(float)[truth >= 0]
    right, confidence = share_right(known, truth[truth >= 0]).mean(), known.max(axis=1).mean()
    return {"right": right, "confidence": confidence, "gap": abs(confidence - right)}


def _show(results: pd.DataFrame, methods: list[str]) -> None:
    for column in results.columns.drop(["set", "method"]):
        table = results.pivot_table(column, "set", "method").filter(methods)
        if column in ("seconds", "cpu"):
            table.loc["all"] = table.sum()
        else:
            is_developed = table.index.isin(DEVELOPMENT)
            halves = {"development": table[is_developed], "held out": table[~is_developed]}
            means = {name: rows.mean() for name, rows in (halves | {"all": table}).items()}
            table = 100 * pd.concat([table, pd.DataFrame(means).T])
        print(f"{column}\n{table.round(1).to_string()}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True, help="It has a folder a set.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/votes"))
    parser.add_argument("--sets", nargs="+", help="By default, all.")
    methods = [*AGGREGATORS, "audited", "with_text"]
    parser.add_argument("--methods", nargs="+", default=methods, choices=methods)
    parser.add_argument("--seeds", nargs="+", type=int, default=(0, 1, 2), help="For with_text.")
    arguments, rows = parser.parse_args(), []
    arguments.output_dir.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    found = sorted(path.parent.name for path in arguments.data_dir.glob("*/truth.csv"))
    for name in arguments.sets or found:
        folder = arguments.data_dir / name
        for method in arguments.methods:
            jobs = {"": functools.partial(score_aggregator, folder, method)}
            if method == "audited":
                jobs = {"": functools.partial(score_audits, folder)}
            elif method == "with_text":
                seeds = arguments.seeds if (folder / "items.csv").exists() else ()
                jobs = {f"-{s}": functools.partial(score_with_text, folder, s) for s in seeds}
            for suffix, job in jobs.items():
                scores = kept(arguments.output_dir / f"{name}-{method}{suffix}.json", job)
                rows.append({"set": name, "method": method, **scores})
    _show(pd.DataFrame(rows), arguments.methods)


if __name__ == "__main__":
    main()
