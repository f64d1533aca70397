"""What is known about the labels beyond the candidate sets: who voted, and what is certain."""

import dataclasses
from typing import Any

import numpy as np
from scipy.sparse import csr_array


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Annotations:
    """There may be no votes. A row that has some, and is not certain, has them as candidates."""

    annotators: tuple[str, ...]
    rows: np.ndarray  # The row of each vote, [V].
    voters: np.ndarray  # Its annotator's position, [V].
    votes: np.ndarray  # The labels that it names, at least one, [V, C].
    is_certain: np.ndarray  # The rows whose one candidate a reviewer has settled, [n].
    is_audited: np.ndarray  # Those of them that were drawn at random for the reviewer, [n].
    # All rows' candidates before any review, [n, C]. Audited rows without votes are scored by them.
    unreviewed: np.ndarray | None = None

    @classmethod
    def empty(cls, num_rows: int, num_classes: int) -> "Annotations":
        none, votes = np.zeros(0, int), np.zeros((0, num_classes), bool)
        marks = {name: np.zeros(num_rows, bool) for name in ("is_certain", "is_audited")}
        return cls(annotators=(), rows=none, voters=none, votes=votes, **marks)

    def contents(self) -> list[Any]:
        """What tells these from others, for a digest."""
        audit = [self.is_audited, self.unreviewed] if self.is_audited.any() else []
        return [self.annotators, self.rows, self.voters, self.votes, self.is_certain, *audit]

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each label of each vote: the vote, the label, and its share of that vote."""
        vote, label = np.nonzero(self.votes)
        return vote, label, 1 / np.bincount(vote)[vote]

    def counts(self) -> np.ndarray:
        """The votes for each label of each row, ``[n, C]``. A vote for several is split."""
        vote, label, share = self.entries()
        shape = len(self.is_certain), self.votes.shape[1]
        return csr_array((share, (self.rows[vote], label)), shape).toarray()

    def sets(self) -> np.ndarray:
        """The labels that each row's votes name, or all if it has no votes."""
        named = self.counts() > 0
        return named | ~named.any(axis=1, keepdims=True)

    def without_audit(self, candidates: np.ndarray) -> tuple["Annotations", np.ndarray]:
        """These and the `candidates`, as they were before the audited rows were answered."""
        if not self.is_audited.any():
            return self, candidates
        before = self.sets() if self.unreviewed is None else self.unreviewed
        is_certain, nowhere = self.is_certain & ~self.is_audited, np.zeros_like(self.is_audited)
        hidden = dataclasses.replace(self, is_certain=is_certain, is_audited=nowhere)
        return hidden, np.where(self.is_audited[:, None], before, candidates)

    def with_more_classes(self, added: int) -> "Annotations":
        padding = (0, 0), (0, added)
        before = None if self.unreviewed is None else np.pad(self.unreviewed, padding)
        return dataclasses.replace(self, votes=np.pad(self.votes, padding), unreviewed=before)

    def take(self, rows: Any) -> "Annotations":
        """Of the rows that an index array, a boolean mask or a slice picks."""
        picked = np.arange(len(self.is_certain))[rows]
        order = np.argsort(self.rows, kind="stable")
        first, end = (np.searchsorted(self.rows[order], picked, side) for side in ("left", "right"))
        new_rows = np.repeat(np.arange(len(picked)), end - first)
        within = np.arange(len(new_rows)) - np.searchsorted(new_rows, new_rows)
        kept = order[first[new_rows] + within]
        return Annotations(
            annotators=self.annotators,
            rows=new_rows,
            voters=self.voters[kept],
            votes=self.votes[kept],
            is_certain=self.is_certain[picked],
            is_audited=self.is_audited[picked],
            unreviewed=None if self.unreviewed is None else self.unreviewed[picked],
        )
