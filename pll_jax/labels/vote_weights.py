"""What each vote counts for. Training rows and new rows are weighed by this one record."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_softmax

from pll_jax._base.evidence import evidence_of
from pll_jax.labels.annotations import Annotations

_LEAST_LOG_PROBABILITY = -20.0  # A classifier that says 0 must not veto every voter.
_PERSONAL = {"annotators", "pairs", "table"}


class Ballots:
    """The votes as entries, one for each label of each vote.

    A pair is an annotator and a label that they used. Tables have a row for each pair, and so
    grow with the votes given.
    """

    def __init__(self, annotations: Annotations) -> None:
        self.annotations, self.classes = annotations, annotations.votes.shape[1]
        self.vote, self.label, self.share = annotations.entries()
        self.row, self.voter = annotations.rows[self.vote], annotations.voters[self.vote]
        keys = self.voter.astype(np.int64) * self.classes + self.label
        self.pairs, self.pair = np.unique(keys, return_inverse=True)
        self.pair_voter, self.pair_label = np.divmod(self.pairs, self.classes)
        self.sizes = np.bincount(annotations.rows, minlength=len(annotations.is_certain))

    @functools.cached_property
    def vote_shares(self) -> np.ndarray:
        return self.annotations.counts() / np.maximum(self.sizes, 1)[:, None]

    def by_vote(self, entries: np.ndarray) -> np.ndarray:
        """A vote for several labels is one of them, we do not know which: their chances add up."""
        votes = len(self.annotations.rows)
        return entries if len(entries) == votes else sum_by(self.vote, entries, votes)

    def log_likelihoods(self, chances: np.ndarray) -> np.ndarray:
        """Of each row's votes, from each entry's probability under each true class."""
        return sum_by(self.annotations.rows, np.log(self.by_vote(chances)), len(self.sizes))

    def evidence(
        self, log_likelihoods: np.ndarray, candidates: np.ndarray, noise: float | None
    ) -> np.ndarray:
        """Certain rows and rows without votes keep their set. So do all, at a `noise` of 0."""
        hard = evidence_of(candidates)
        keeps_set = self.annotations.is_certain | (self.sizes == 0)
        voted = _misled(log_likelihoods, noise) if noise else log_likelihoods
        voted = voted - voted.max(axis=1, keepdims=True)
        return np.where(keeps_set[:, None], hard, voted + hard if noise == 0 else voted)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class VoteWeights:
    """The parameters of a fitted model of votes. Only the last three tell of single annotators."""

    crowd: np.ndarray  # The probability of each vote (rows) under each true class, [C, C].
    offset: np.ndarray  # Added to the scores: the log of the prior, less the classifier's own, [C].
    trust: float  # The factor on a classifier's log-probabilities.
    dependence: float  # n votes count as n / (1 + dependence (n - 1)) independent ones.
    noise: float | None = None  # How often all of a row's voters are misled.
    shift: np.ndarray | float = 0.0  # An audit's correction of each class's score,
    sharpness: float = 1.0  # and of the scale of all scores.
    annotators: tuple[str, ...] = ()
    pairs: np.ndarray | None = None  # As in `Ballots`.
    table: np.ndarray | None = None  # In the place of `crowd`, for each pair, [pairs, C].

    def weigh(
        self, annotations: Annotations, candidates: np.ndarray, logits: np.ndarray
    ) -> np.ndarray:
        """The scores of new rows. An annotator who is not known counts like the crowd."""
        ballots = Ballots(annotations)
        table = self.crowd[ballots.pair_label]
        if self.pairs is not None and self.table is not None:
            known = {name: position for position, name in enumerate(self.annotators)}
            voters = np.array([known.get(name, -1) for name in annotations.annotators], int)
            keys = voters[ballots.pair_voter] * ballots.classes + ballots.pair_label
            is_known = np.isin(keys, self.pairs)
            table[is_known] = self.table[np.searchsorted(self.pairs, keys[is_known])]
        log_likelihoods = ballots.log_likelihoods(table[ballots.pair])
        evidence = ballots.evidence(log_likelihoods, candidates, self.noise)
        return self.scores(evidence, ballots.sizes, logits)

    def scores(
        self, evidence: np.ndarray, sizes: np.ndarray, logits: np.ndarray | None
    ) -> np.ndarray:
        """The log joint, tempered. A classifier learned from the votes, so it is one more voter."""
        joint, witnesses = evidence + self.offset, sizes
        if logits is not None:
            log_p, witnesses = log_probabilities(logits), sizes + 1
            joint = np.where(sizes[:, None] > 0, joint + self.trust * log_p, evidence + log_p)
        design_effect = 1 + self.dependence * np.maximum(witnesses - 1, 0)
        return self.sharpness * (joint / design_effect[:, None] + self.shift)

    def arrays(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Those of the crowd, and those of single annotators."""
        arrays = {name: np.array(value) for name, value in vars(self).items() if value is not None}
        personal = {name: arrays.pop(name) for name in arrays.keys() & _PERSONAL}
        return arrays, personal

    @classmethod
    def restore(cls, arrays: Mapping[str, Any]) -> Self:
        values = {name: array[()] for name, array in arrays.items()}  # Scalars become numbers.
        values["annotators"] = tuple(map(str, arrays.get("annotators", ())))
        return cls(**values)


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    return np.maximum(log_softmax(np.asarray(logits, float), axis=1), _LEAST_LOG_PROBABILITY)


def sum_by(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Adds up the rows of `values` by their group, many times as fast as `numpy.add.at`."""
    size = len(groups)
    members = csr_array((np.ones(size, values.dtype), groups, np.arange(size + 1)), (size, count))
    return members.T @ values


def _misled(log_values: np.ndarray, rate: float) -> np.ndarray:
    """Mixes each class's value with the mean of the others', at this rate."""
    values = np.exp(log_values - log_values.max(axis=1, keepdims=True), dtype=float)
    others = (values.sum(axis=1, keepdims=True) - values) / max(values.shape[1] - 1, 1)
    return np.log((1 - rate) * values + rate * others + 1e-30)
