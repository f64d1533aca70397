"""Tells the words that mean no label, such as NA or -1, from classes that have those names."""

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd

from pll_jax._base.errors import DoubtError
from pll_jax._base.text import folded, is_missing, listed

_SIGNS, _WHOLE = re.compile(r"[^\w\s]+"), re.compile(r"[+-]?\d+")
_LEAST_ITEMS, _LEAST_KAPPA = 3, 0.15
# Annotators agree on a word as on a class if it reaches this share of the classes' kappa.
_AS_ON_A_CLASS = 0.6


def named_abstentions(abstain: str | None) -> set[str]:
    """As `folded` gives them."""
    return set(map(folded, [abstain, *abstain.split(",")])) if abstain else set()


def words_for_no_label(
    parts: dict[str, list[str]],
    cells: Sequence[str],
    abstain: str | None,
    known: Collection[str],
    items: np.ndarray | None,
    place: Callable[[str], str],
) -> list[str]:
    """The labels that are none. It stops at one that may be a class, unless `abstain` is given.

    `parts` has the labels of each distinct cell, and `items` the item of each cell that is a vote.
    """
    if abstain == "":
        return []
    labels = list(dict.fromkeys(label for row in parts.values() for label in row))
    named = named_abstentions(abstain)
    blanks = [label for label in labels if folded(label) in named]
    in_sets = {folded(label) for row in parts.values() if len(row) > 1 for label in row}
    sure = {*known, *in_sets, "none"} | named
    words = [w for w in labels if (is_missing(w) or w == "-1") and folded(w) not in sure]
    if known and items is None:  # A model's classes are settled.
        return blanks + words
    others = [label for label in labels if label not in words and label not in blanks]
    for word in words:
        if word == "-1" and not known and _is_a_scale(others, has_sets=bool(in_sets), items=items):
            continue
        if _looks_like(word, others):
            doubt = f"it looks like the classes {listed(map(repr, others), 4)}"
        elif items is not None and _is_agreed_on(word, parts, cells, items, [*words, *blanks]):
            doubt = "the annotators agree on it as they do on a class"
        else:
            blanks.append(word)
            continue
        if abstain is None:
            raise DoubtError(
                f"{place(next(cell for cell in parts if word in parts[cell]))}: {word!r} often "
                f"means no label, but {doubt}. If it means no label, give --abstain='{word}'. If "
                "it is a class, give --abstain='' (an empty value).",
                abstain=word if word == "-1" else "",
            )
    return blanks


def _is_a_scale(others: Sequence[str], *, has_sets: bool, items: np.ndarray | None) -> bool:
    """Whether -1 is plainly a class. Among votes for 0 and 1, it is how Snorkel's rules abstain."""
    ends = {"1", "+1"} if items is not None else {"0", "1", "+1"}
    return any(re.match(r"-\d", label) for label in others) or (not has_sets and ends >= {*others})


def _looks_like(word: str, others: Sequence[str]) -> bool:
    if word == "-1":
        return 2 * sum(bool(_WHOLE.fullmatch(label)) for label in others) > len(others)
    if _SIGNS.fullmatch(word):
        return any(map(_SIGNS.fullmatch, others))
    # Longer words, such as nan, have the shape of many ordinary names.
    shape = [letter.isupper() for letter in word]
    codes = sum(o.isalpha() and [letter.isupper() for letter in o] == shape for o in others)
    return len(word) == 2 and (codes > 1 or codes == len(others) == 1)


def _is_agreed_on(
    word: str,
    parts: dict[str, list[str]],
    cells: Sequence[str],
    items: np.ndarray,
    unsure: Collection[str],
) -> bool:
    keys = {cell: folded("|".join(row)) for cell, row in parts.items()}
    answers, names = pd.factorize(pd.Series(cells, dtype=object).map(keys))
    is_word = np.asarray(names == folded(word))[answers]
    is_class = ~names.isin(["", *map(folded, unsure)])[answers]
    if (np.bincount(items[is_word]) > 1).sum() < _LEAST_ITEMS:
        return False
    is_vote = is_word | is_class
    on_classes = _kappa(items[is_class], answers[is_class])
    return _kappa(items[is_vote], is_word[is_vote]) > max(_AS_ON_A_CLASS * on_classes, _LEAST_KAPPA)


def _kappa(items: np.ndarray, answers: np.ndarray) -> float:
    """Fleiss' kappa, with each vote weighing the same where items have different numbers."""
    votes = pd.DataFrame({"item": items, "answer": answers})
    peers = votes.groupby("item").item.transform("size") - 1
    alike = votes.groupby(["item", "answer"]).item.transform("size") - 1
    chance = (votes.answer[peers > 0].value_counts(normalize=True) ** 2).sum()
    return float(((alike / peers).mean() - chance) / (1 - chance)) if 0 < chance < 1 else 0.0
