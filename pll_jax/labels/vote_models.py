"""Models of votes: of people, of voters who share their mistakes, of rules, and the majority."""

import dataclasses

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import entr, logit, logsumexp, softmax

from pll_jax.labels.annotations import Annotations
from pll_jax.labels.label_model import LabelFit
from pll_jax.labels.label_noise import Noise
from pll_jax.labels.vote_weights import Ballots, VoteWeights, log_probabilities, sum_by

_ROUNDS = 12
_USUAL_ACCURACY, _USUAL_PRECISION = 0.75, 0.85  # Of a voter and of a rule, until more is known.
# EM beside a classifier starts here, so that it overrules voters only once they have proved poor.
_HIGH_ACCURACY = 0.95
# The votes that a prior is worth: for a voter's skill, and for each entry of their matrix.
SKILL_PRIOR, _ENTRY_PRIOR = 5.0, 2.0
# The inferred label absorbs most of a shared mistake, so the residuals show only a part of it.
_HIDDEN_DEPENDENCE, _MOST_DEPENDENCE = 3.0, 0.5
# Language models form a panel: most of them vote on every row, and they err together.
_PANEL_VOTES, _PANEL_DEPENDENCE = 5, 0.2


@dataclasses.dataclass
class Majority:
    """Every vote counts the same. The other models of votes replace `_learn`.

    Attributes:
        noise: How often all of a row's voters are misled at once. At 0, the label is one of the
            row's candidates. With ``"auto"``, the votes' dependence is estimated in its place.
    """

    noise: Noise = "auto"
    name = "majority"
    explanation = "Every vote counts the same."
    _most_say = 1.5  # The greatest factor on a classifier's calibrated log-probabilities.

    def fit(
        self, annotations: Annotations, candidates: np.ndarray, logits: np.ndarray | None = None
    ) -> LabelFit:
        """See `LabelModel`."""
        ballots, noise = Ballots(annotations), None if self.noise == "auto" else self.noise
        log_likelihoods, prior, crowd, table = self._learn(ballots, candidates, logits)
        evidence = ballots.evidence(log_likelihoods, candidates, noise)
        trust, offset = 0.0, np.log(prior)
        dependence = 0.0 if noise else _dependence(ballots, softmax(evidence + offset, axis=1))
        if logits is not None:
            # Dependent votes are overcounted, which leaves the classifier too small a say.
            say = min(1 + dependence * ballots.sizes[ballots.sizes > 0].mean(), self._most_say)
            trust = say * _trust(_lift(logits), offset, evidence)
            offset = offset - trust * _log_mean(logits)
        weights = VoteWeights(
            crowd=crowd,
            offset=offset,
            trust=trust,
            dependence=dependence,
            noise=noise,
            annotators=annotations.annotators,
            pairs=ballots.pairs,
            table=table,
        )
        scores = weights.scores(evidence, ballots.sizes, logits)
        return LabelFit(evidence.astype(np.float32), scores, noise or 0.0, weights)

    def _learn(
        self, ballots: Ballots, candidates: np.ndarray, logits: np.ndarray | None
    ) -> tuple[np.ndarray, ...]:
        """The rows' log-likelihoods, the prior, the crowd's matrix and the table of the pairs."""
        return _by_accuracy(ballots, np.full(len(ballots.pairs), _USUAL_ACCURACY))


class Rules(Majority):
    """A rule names one class or abstains, so all that it has is a precision.

    One that fires on more rows than its class has cannot be precise. Rules tell nothing of the
    classes' sizes, so these are taken to be equal.
    """

    name = "rules"
    explanation = (
        "The voters each name one class or abstain, as rules do, so a rule counts for less the "
        "more rows it fires on."
    )
    _most_say = 0.5  # A classifier learns the rules' mistakes along with them.

    def _learn(
        self, ballots: Ballots, candidates: np.ndarray, logits: np.ndarray | None
    ) -> tuple[np.ndarray, ...]:
        bound = np.count_nonzero(ballots.sizes) / ballots.classes / np.bincount(ballots.pair)
        precision = 1 / np.hypot(1 / _USUAL_PRECISION, 1 / bound)  # A smooth minimum.
        above_chance = 1.1 / ballots.classes
        return _by_accuracy(ballots, np.maximum(precision, above_chance))


class People(Majority):
    """Each annotator has a confusion matrix (Dawid and Skene, 1979), shrunk towards the crowd's.

    Free EM drifts to labels that explain the votes better and the truth worse. So the matrices are
    counted against a blend of the posterior and an anchor, the vote shares.
    """

    name = "people"
    explanation = "Each annotator is weighed by their skill and their usual mistakes."

    def _anchor_weight(self, doubt: float) -> float:
        """A classifier holds the classes in place too, as far as it is free of `doubt`."""
        return 0.5 * doubt

    def _learn(
        self, ballots: Ballots, candidates: np.ndarray, logits: np.ndarray | None
    ) -> tuple[np.ndarray, ...]:
        is_voted, is_lone = ballots.sizes > 0, ballots.sizes[:, None] == 1
        start = np.full(len(ballots.pairs), _USUAL_ACCURACY if logits is None else _HIGH_ACCURACY)
        log_likelihoods, prior, crowd, table = _by_accuracy(ballots, start)
        # A lone vote would only confirm itself, so its anchor is the first guess.
        anchor = np.where(is_lone, softmax(log_likelihoods, axis=1), ballots.vote_shares)
        lift, pull = np.zeros(1), self._anchor_weight(1.0) * ~is_lone
        if logits is not None:
            lift, log_mean = _lift(logits), _log_mean(logits)
            lift *= _trust(lift, log_mean, log_likelihoods)
            pull = self._anchor_weight(_doubt(lift + log_mean)) * is_voted[:, None]
        pull[ballots.annotations.is_certain] = 0
        for _ in range(_ROUNDS):
            evidence = ballots.evidence(log_likelihoods, candidates, None)
            posterior = softmax(evidence + np.log(prior) + lift, axis=1)
            truth = (1 - pull) * posterior + pull * anchor
            prior = (truth[is_voted].sum(axis=0) + 1) / (is_voted.sum() + ballots.classes)
            log_likelihoods, crowd, table = _count_confusions(ballots, truth, table)
        return log_likelihoods, prior, crowd, table


class Correlated(People):
    """Voters who make the same mistakes, such as language models.

    That they agree is no proof of their skill, so the matrices lean on the vote shares.
    """

    name = "correlated"
    explanation = (
        "The voters make the same mistakes, as language models do, so their agreement counts for "
        "little. Each is weighed by their usual departures from the others."
    )
    _most_say = 0.5

    def _anchor_weight(self, doubt: float) -> float:
        return 0.75


def choose_model(annotations: Annotations, candidates: np.ndarray) -> type[Majority]:
    """Tells the kind of voter from the votes."""
    ballots = Ballots(annotations)
    fired, used = np.bincount(ballots.pair), np.bincount(ballots.label) / len(ballots.label)
    is_one_sided = np.bincount(ballots.pair_voter)[ballots.pair_voter] == 1
    is_no_chance = fired * np.log(used[ballots.pair_label]) < np.log(0.01)
    if fired[is_one_sided & is_no_chance].sum() > fired.sum() / 2:
        return Rules
    usual_size, voters = np.median(ballots.sizes[ballots.sizes > 0]), np.unique(ballots.pair_voter)
    if usual_size >= max(_PANEL_VOTES, len(voters) / 2):
        weights = People().fit(annotations, candidates).weights
        if weights and weights.dependence > _PANEL_DEPENDENCE:
            return Correlated
    return People


def _by_accuracy(ballots: Ballots, accuracy: np.ndarray) -> tuple[np.ndarray, ...]:
    """What `_learn` returns, if each pair's mistakes are spread evenly over equal classes."""
    classes = np.arange(ballots.classes)
    table = _spread(accuracy, ballots.pair_label, ballots.classes)
    crowd = _spread(np.full(len(classes), accuracy[ballots.pair].mean()), classes, len(classes))
    prior = np.full(len(classes), 1 / len(classes))
    return ballots.log_likelihoods(table[ballots.pair]), prior, crowd, table


def _spread(accuracy: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    is_named = labels[:, None] == np.arange(classes)
    return np.where(is_named, accuracy[:, None], (1 - accuracy[:, None]) / max(classes - 1, 1))


def _count_confusions(
    ballots: Ballots, truth: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, ...]:
    """One round of EM: the rows' log-likelihoods, the crowd's matrix and the new table.

    Each vote is weighed by a matrix that was counted without it, so that an annotator with few
    votes cannot confirm their own.
    """
    truth = meant = truth.astype(np.float32)[ballots.row]
    if len(ballots.vote) > len(ballots.annotations.rows):  # Which of its labels did a vote mean?
        chances = table[ballots.pair]
        meant = truth * chances / ballots.by_vote(chances)[ballots.vote]
    counts = sum_by(ballots.pair, meant, len(table))
    totals = sum_by(ballots.pair_voter, counts, len(ballots.annotations.annotators))
    crowd, prior = _crowd_prior(ballots, counts, totals)
    strength = _ENTRY_PRIOR * ballots.classes
    counts += strength * prior
    totals = totals[ballots.pair_voter] + strength
    chances = np.maximum(counts[ballots.pair] - meant, 1e-6)
    chances /= totals[ballots.pair] - truth
    return ballots.log_likelihoods(chances), crowd, counts / totals


def _crowd_prior(
    ballots: Ballots, counts: np.ndarray, totals: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The crowd's matrix; and for each pair its row, with the odds moved to the voter's skill."""
    classes, voter, label = np.arange(ballots.classes), ballots.pair_voter, ballots.pair_label
    pooled = sum_by(label, counts, len(classes)).astype(float)
    average = (np.trace(pooled) + 2 * _USUAL_ACCURACY) / (pooled.sum() + 2)
    pooled += len(classes) * _spread(np.full(len(classes), average), classes, len(classes))
    crowd = pooled / pooled.sum(axis=0)
    right = np.bincount(voter, counts[np.arange(len(label)), label], len(totals))
    skill = (right + SKILL_PRIOR * average) / (totals.sum(axis=1, dtype=float) + SKILL_PRIOR)
    odds = np.exp(logit(skill.clip(1e-4, 1 - 1e-4)) - logit(average))[voter, None]
    prior = crowd[label] * np.where(label[:, None] == classes, odds, 1)
    return crowd, prior / (1 + crowd.diagonal() * (odds - 1))


def _dependence(ballots: Ballots, posterior: np.ndarray) -> float:
    """From the correlation between the mistakes in two votes on one row, given its class."""
    annotations, sizes = ballots.annotations, ballots.sizes
    truth, voters = posterior.astype(np.float32)[annotations.rows], len(annotations.annotators)
    right = sum_by(annotations.voters, truth * annotations.votes, voters)
    seen = sum_by(annotations.voters, truth, voters)
    average = right.sum(axis=0) / (seen.sum(axis=0) + 1e-9)
    accuracy = (right + SKILL_PRIOR * average) / (seen + SKILL_PRIOR)
    residuals = annotations.votes - accuracy[annotations.voters]
    sums, squares = (sum_by(annotations.rows, residuals**k, len(sizes)) for k in (1, 2))
    variance = np.sum(posterior * squares * (sizes[:, None] - 1))
    correlation = np.sum(posterior * (sums**2 - squares)) / (variance + 1)
    return float(np.clip(_HIDDEN_DEPENDENCE * correlation, 0, _MOST_DEPENDENCE))


def _doubt(logits: np.ndarray) -> float:
    """The share of the classes' entropy that a classifier leaves."""
    shares = softmax(logits, axis=1)
    return entr(shares).sum(axis=1).mean() / max(entr(shares.mean(axis=0)).sum(), 1e-9)


def _log_mean(logits: np.ndarray) -> np.ndarray:
    return logsumexp(log_probabilities(logits), axis=0) - np.log(len(logits))


def _lift(logits: np.ndarray) -> np.ndarray:
    """What a classifier says of each row, beyond what it says of all."""
    return log_probabilities(logits) - _log_mean(logits)


def _trust(lift: np.ndarray, log_prior: np.ndarray, evidence: np.ndarray) -> float:
    """The factor on a classifier's `lift` that explains the votes best."""

    def loss(factor: float) -> float:
        log_p = factor * lift + log_prior
        return np.sum(logsumexp(log_p, axis=1) - logsumexp(log_p + evidence, axis=1))

    return float(minimize_scalar(loss, bounds=(0, 2), options={"xatol": 0.01}).x)
