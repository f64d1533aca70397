"""Tells sentences from ids, names, dates, categories and sets of labels."""

import collections
import re
from collections.abc import Sequence

from pll_jax.reading.label_sets import separation, split_cells

_LEAST_WORDS, _LEAST_UNSPACED_SIGNS = 3, 6
# Thai, Lao, Burmese, Khmer, kana and Chinese characters.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_DATE_WORD = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|jan(uary)?|feb(ruary)?|mar(ch)?"
    r"|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
    r"|[ap]m|utc|gmt|[a-z]{1,2}[sd]t|at|of",
    re.IGNORECASE,
)
_DATE = re.compile(r"\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\1\d{2,4}([ T].*)?|\d\d?:\d\d(:\d\d)?")
_ADDRESS = re.compile(r"(\w+://|[A-Za-z]:\\|/).*\.\w{2,4}")
_PROSE = re.compile(r"( [a-z]+){3}[.?!]\s+\w")  # One sentence ends, and another begins.
_SENTENCE_ENDS = (".", "?", "!", "\u3002", "\uff1f", "\uff01")


def is_date(cell: str) -> bool:
    """Such as 2024-03-01, 10:15 or Mon, 4 March 2024."""
    if _DATE.fullmatch(cell):
        return True
    words = re.findall(r"[^\W\d_]+", cell[:100])
    return bool(words) and all(map(_DATE_WORD.fullmatch, words)) and bool(re.search(r"\d{4}", cell))


def is_free_text(sample: Sequence[str]) -> bool:
    """Whether the cells are mostly several words that hardly repeat."""
    distinct = list(dict.fromkeys(sample))
    if 2 * len(distinct) < len(sample) or 2 * sum(map(_is_wordy, distinct)) <= len(distinct):
        return False
    if 2 * sum(bool(_PROSE.search(cell)) for cell in distinct) > len(distinct):
        return True
    # Sets of labels differ from row to row too, but their parts are short or recur.
    parts = split_cells(distinct)
    counts = collections.Counter(part for row in parts for part in row)
    sentences = sum(
        cell.endswith(_SENTENCE_ENDS)
        or (any(map(_is_wordy, row)) and any(counts[part] == 1 for part in row))
        for cell, row in zip(distinct, parts, strict=True)
    )
    return 2 * sentences > len(distinct) and separation(sample) < 2


def _is_wordy(text: str) -> bool:
    if _ADDRESS.fullmatch(text):
        return False
    if len(_UNSPACED.findall(text)) >= _LEAST_UNSPACED_SIGNS:
        return True
    words = [word for word in text.split() if re.match(r"\W*[^\W\d_]", word)]
    is_name = len(words) == _LEAST_WORDS and text.istitle()
    return len(words) >= _LEAST_WORDS and not (is_date(text) or is_name)
