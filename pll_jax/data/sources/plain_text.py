"""From a file's bytes, gzipped or not, to text."""

import codecs
import gzip
import io
import itertools
import re
import zlib
from pathlib import Path
from typing import Any

import charset_normalizer

from pll_jax._base.errors import DoubtError, InputError
from pll_jax._base.limits import MOST_TEXT_BYTES, require_at_most
from pll_jax._base.text import listed
from pll_jax.data.sources.idx import GZIP_MAGIC, UINT8_MAGIC

_CODE_PAGES = [f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 1257, 932)]
_CODE_PAGES += ["gbk", "euc_kr", "big5"]
# In all of those, a byte below 0x40 stands for itself.
_FOREIGN_WORD = re.compile(rb"(?<![\x40-\xff])[\x40-\x7f]*[\x80-\xff][\x40-\xff]*")
_LEAST_WORDS, _LEAST_FIT, _CLEAR_LEAD = 3, 0.15, 1.5  # The fit of a reading to some language.
# Greek that is read as Russian gets capitals inside its words.
_CAPITAL_INSIDE = re.compile(r"[\u0430-\u044f][\u0400-\u042f]")
# Hebrew has the bytes of Russian's small letters. Russian has its final letters inside words.
_HEBREW = re.compile(r"([\u05d0-\u05ea](?<![ךםןףץ](?=\w))|\W)+")


def read_text(path: Path, encoding: str | None, notes: list[str]) -> str:
    require_at_most(path, path.stat().st_size, MOST_TEXT_BYTES, "bytes")
    content = path.read_bytes()
    if content.startswith(GZIP_MAGIC):
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MOST_TEXT_BYTES + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            is_cut = isinstance(error, EOFError)
            problem = "cut off, as by an interrupted download" if is_cut else f"damaged ({error})"
            raise InputError(f"{path} is {problem}. Fetch it again.") from error
        require_at_most(path, len(content), MOST_TEXT_BYTES, "or more bytes unpacked")
    if content.startswith(UINT8_MAGIC):
        raise InputError(
            f"{path} is an IDX file, which is only part of a data set. Give the data set's name, "
            "such as mnist, with this file's folder as data_dir."
        )
    if not encoding and content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    if not encoding and 0 in content and content.count(0) > 1 + len(content) / 1000:
        raise InputError(
            f"{path} is not a CSV file, nor another table or array that can be read. If it is "
            "text, give --encoding."
        )
    try:
        text = content.decode(encoding or "utf-8")
    except (UnicodeError, LookupError) as error:
        if encoding:
            raise InputError(f"{path} cannot be decoded: {error}. Check --encoding.") from error
        content = content.removeprefix(codecs.BOM_UTF8)
        text = content.decode(_code_page(path, content, notes), "replace")
    return text.removeprefix("\ufeff").replace("\0", "")


def _code_page(path: Path, content: bytes, notes: list[str]) -> str:
    """charset-normalizer's best reading, if it is clearly best. A few words seldom suffice."""
    found = (match[0] for match in itertools.islice(_FOREIGN_WORD.finditer(content), 10_000))
    words = list(dict.fromkeys(found))[:500]
    sample = b" ".join(words * (500 // len(words)))[:100_000]
    readings = list(charset_normalizer.from_bytes(sample, cp_isolation=_CODE_PAGES, threshold=1))
    pages = [
        "cp1252" if "cp1252" in one.could_be_from_charset else one.encoding for one in readings
    ]
    if readings and _is_clear(len(words), *readings):
        word = words[0].decode(pages[0], "replace")
        shown = f"{pages[0]} ({word!r})"
        notes.append(f"The text is not UTF-8, and was read as {shown}. --encoding overrides that.")
        return pages[0]
    ranks = {
        page: one.chaos - 0.15 * (page == "cp1252")
        for page, one in zip(pages, readings, strict=True)
    }
    pages = sorted(ranks, key=ranks.__getitem__)[:4]
    shown = listed(f"{page} ({b' '.join(words[:3]).decode(page, 'replace')!r})" for page in pages)
    raise DoubtError(
        f"{path} is not UTF-8, and its encoding is unclear{shown and ': it may be '}{shown}. Name "
        "it in --encoding, or save the file as UTF-8.",
        **({"encoding": pages[0]} if pages else {}),
    )


def _is_clear(words: int, best: Any, *others: Any) -> bool:
    """Either it has only letters on which the Latin pages agree, or it fits a language far best."""
    if {"cp1250", "cp1252"} <= {*best.could_be_from_charset}:
        return all(other.chaos > best.chaos for other in others)
    needed = max([_LEAST_FIT, *(_CLEAR_LEAD * other.coherence for other in others)])
    is_odd = _CAPITAL_INSIDE.search(str(best)) or any(_HEBREW.fullmatch(str(o)) for o in others)
    return words >= _LEAST_WORDS and best.coherence > needed and not is_odd
