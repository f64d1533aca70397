"""When two spellings are the same name, and how names are listed."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)\.0+")
MISSING = {"", "-", "--", "\u2013", "\u2014", ".", "?", "na", "n/a", "n.a.", "<na>", "nan", "null"}
MISSING |= {"none", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def tidy(text: str) -> str:
    """Without stray spaces, and a whole number without its ``.0``."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split())
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def folded(text: str) -> str:
    """A key for comparing values that ignores letter case, spacing and a final full stop."""
    text = tidy(unicodedata.normalize("NFKC", text).replace("\u2019", "'")).casefold()
    return text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text


def words(name: str) -> list[str]:
    """``sampleID`` and ``Sample id`` are ``["sample", "id"]``."""
    return re.findall(r"[^\W_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def squeezed(name: str) -> str:
    """A key for comparing column names that ignores letter case and punctuation."""
    return "".join(words(name))


class NameIndex:
    """Finds a name by its exact spelling, or else by a unique match of its letters and digits."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name: position for position, name in enumerate(names)}
        self._loose, self._bare = (_unique([key(name) for name in names]) for key in _KEYS)

    def find(self, name: str) -> int | None:
        if name in self._exact:
            return self._exact[name]
        loose, bare = (key(name) for key in _KEYS)
        return self._loose[loose] if loose in self._loose else self._bare.get(bare)


# A labelling tool puts such a word before the name of an input.
_KEYS = squeezed, lambda name: squeezed(re.sub(r"(?i)^(input|data)[.:]", "", name))


def _unique(keys: Sequence[str]) -> dict[str, int | None]:
    positions: dict[str, int | None] = {}
    for position, key in enumerate(keys):
        positions[key] = None if key in positions or not key else position
    return positions


def listed(items: Iterable[object], limit: int = 8) -> str:
    texts = [text if len(text) <= 100 else f"{text[:90]}…" for text in map(str, items)]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def numbered(count: int, first: int = 0) -> list[str]:
    return [str(first + index) for index in range(count)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
