"""The conventional names of columns. Lists hold them as `bare_name` gives them, likeliest first."""

import re
from collections.abc import Sequence

from pll_jax._base.text import squeezed, words
from pll_jax.reading.sheet import Column


def _names(stems: str, endings: Sequence[str]) -> list[str]:
    return [stem + ending for stem in stems.split("|") for ending in endings]


ITEMS = _names(
    "task|item|example|instance|sample|image|img|photo|file|document|doc|question|subject|object"
    "|unit|clip|text|sentence|row|path|url|index|hit",
    ("id", "", "name", "path", "url", "number"),
)
_ENDINGS = ("id", "", "name", "email", "ids", "idx")
# These can hardly be anything but who gave the label.
_SURE = "worker|annotator|rater|coder|labeler|labeller|turker|completedby"
SURE_WORKERS = _names(_SURE, _ENDINGS)
WORKERS = SURE_WORKERS + _names(
    "user|judge|reviewer|grader|expert|observer|contributor|performer|participant|voter"
    "|annotatedby|labeledby|createdby|assessor",
    _ENDINGS,
)
WORKER_LISTS = _names(f"{_SURE}|user|judge", ("s",))
_ANSWERS = "label|answer|response|choice|vote|annotation|class|category|rating|judgment|judgement"
ANSWERS = _names(f"{_ANSWERS}|tag|result|candidate", ("", "s", "name"))
ANSWERS += [*_names("label|class|category", ("id",)), "sentiment", "topic"]
VOTE_LISTS = set(_names("answer|response|vote|annotation|rating|judgment|judgement", ("s",)))
CANDIDATES = {"candidates", "candidate", "cands", "labelset", "labelsets"}
CANDIDATES |= {*_names("candidate|partial|possible", _names("label|set|target", ("", "s")))}
CANDIDATES |= {*_names("candidate|partial|possible", ("class", "classes"))}
LABELS = {"label", "labels", "class", "classes", "target", "classname", "labelname"}
LABEL_LISTS = {*ANSWERS, *CANDIDATES, *LABELS, *WORKERS, *WORKER_LISTS}
TRUTH_WORDS = {"true", "gold", "actual", "correct", "real"}  # Each may also be a class's name.
TARGETS = LABELS | TRUTH_WORDS | {"y"}
OF_VOTES = {*ITEMS, *WORKERS, *ANSWERS, "id"}

# What a tool, or a list of nested objects, puts before a column's own name.
_PREFIX = re.compile(
    rf"^(input|output|assignment|data|({_ANSWERS})s?|({_SURE})s)[.:](?=.)", re.IGNORECASE
)
_TRUTH = re.compile(
    r"(true|gt|(ground )?truth|groundtruth) .+|.+ (true|gt|truth)|(ground)?truth|gt"
    r"|(true|gold(en)?|actual|correct|real|verified) ?(label|class|species|category|answer)"
)
_ABOUT_A_VOTE = {"id", "ids", "time", "timestamp", "date", "seconds", "duration", "confidence"}
_ABOUT_A_VOTE |= {"comment", "trust", "status", "assignment", "worker", "annotator", "rater"}
_ABOUT_A_VOTE |= {"unnamed", "at", "elapsed", "index"}
_FROM_VOTES = re.compile(
    r"\b(majority|consensus|(dis)?agreement|confidence|^split$|pred(ict\w+)?|lead time"
    r"|(soft|hard|aggregated?) labels?|(label|class) (counts?|counter|dist\w*|prob\w*|entropy)"
    r"|^(count|total)$|votes?|annotations?|annotators?|judge?ments?|raters?)\b"
)
_REMARKS = {"note", "notes", "remark", "remarks", "comments", "feedback"}


def bare_words(column: Column) -> list[str]:
    return words(_PREFIX.sub("", column.name))


def bare_name(column: Column) -> str:
    return "".join(bare_words(column))


def named(columns: Sequence[Column], names: Sequence[str]) -> list[Column]:
    """Those that have one of the names, in the order of the names."""
    bare = {column: bare_name(column) for column in columns}
    return sorted((c for c in columns if bare[c] in names), key=lambda c: names.index(bare[c]))


def sure_workers(columns: Sequence[Column]) -> list[Column]:
    """Such as ``annotator``, or ``turk_worker_ids``."""
    longer = [c for c in columns if re.search(rf"({_SURE})ids?$", squeezed(c.name))]
    return list(dict.fromkeys(named(columns, SURE_WORKERS) + longer))


def is_named_as_truth(column: Column) -> bool:
    """A measurement like true_airspeed does not count."""
    is_named = bool(_TRUTH.fullmatch(" ".join(bare_words(column))))
    return is_named and column.holds_codes


def is_named_as_item(column: Column) -> bool:
    *stem, last = bare_words(column) or [""]
    is_id = last in ("id", "ids") and not _ABOUT_A_VOTE.intersection(stem)
    return is_id or bare_name(column) in ITEMS


def is_about_a_vote(column: Column) -> bool:
    """Where a row is a vote, such a column says when, by whom or how surely it was cast."""
    return not column.is_named or column.is_date or bool(_ABOUT_A_VOTE & {*words(column.name)})


def is_made_from_votes(column: Column) -> bool:
    """Beside votes, such as ``soft_label`` or ``num_annotators``."""
    return bool(_FROM_VOTES.search(" ".join(words(column.name)))) and not column.is_free_text


def is_named_as_remarks(column: Column) -> bool:
    """A ``comment`` may be the text to label."""
    return bool(_REMARKS & {*words(column.name)})
