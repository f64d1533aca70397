"""From a file's bytes, gzipped or not, to text."""

import codecs
import gzip
import io
import itertools
import re
import zlib
from pathlib import Path

import charset_normalizer

from pll_jax._base.errors import InputError
from pll_jax._base.limits import MOST_TEXT_BYTES, require_at_most
from pll_jax._base.text import listed
from pll_jax.data.sources.idx import GZIP_MAGIC, UINT8_MAGIC

_CODE_PAGES = [
    "cp1250",
    "cp1251",
    "cp1253",
    "cp1255",
    "cp1256",
    "cp932",
    "gb2312",
    "euc_kr",
    "big5",
]
# In all of those, a byte below 0x40 stands for itself.
_FOREIGN_WORD = re.compile(rb"(?<![\x40-\xff])[\x40-\x7f]*[\x80-\xff][\x40-\xff]*")
_NOT_WESTERN = re.compile(
    r"[^\0-\x7f]{3}|^([^\0-\x7f])(?!\1)[^\0-\x7f]$|[\ufffdƒ†‡\u02c6¤¦¨¬¯]|\w[¹³¿¼¾£¥]\w|^”"
)
# What nobody writes: mixed scripts, capitals or final forms inside a word, Greek without accents,
# signs among letters, and long runs of accented letters.
_GARBLED = re.compile(
    r"[A-Za-zÀ-ž][\u0370-\u06ff]|[\u0370-\u06ff][A-Za-zÀ-ž]|[\u0430-\u044f][\u0400-\u042f]"
    r"|[ςךםןףץ]\w|ΰ|\b[\u03b1-\u03c9]{5,}\b"
    r"|[\xa1-\xaa\xac-\xaf\xb1\xb4-\xba\xbc-\xbf\u02c7-\u02dd\u2020-\u2030\uff61-\uff9f]|[À-ž]{5}"
)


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
    if not encoding and content.count(0) > 1 + len(content) / 1000:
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
    """A table may have just three words to judge by, too few for charset-normalizer on its own.

    It takes café for Polish, and short Japanese for Russian. So it only ranks the legible readings.
    """
    found = (match[0] for match in itertools.islice(_FOREIGN_WORD.finditer(content), 10_000))
    words = list(dict.fromkeys(found))[:500]
    western = [not _NOT_WESTERN.search(word.decode("cp1252", "replace")) for word in words]
    options = {"cp1252": words[0].decode("cp1252", "replace")}
    if sum(western) < 0.75 * len(words):
        sample = b" ".join(words * (500 // len(words)))[:100_000]
        # Shift-JIS begins a character with a byte that the others keep for signs and rare letters.
        is_japanese = (
            sum(word.lstrip(bytes(range(128)))[0] < 0xA0 for word in words) > len(words) / 2
        )
        pages = ["cp932"] if is_japanese else _CODE_PAGES
        ranked = charset_normalizer.from_bytes(sample, cp_isolation=pages, threshold=99)
        legible = [m for m in ranked if len(_GARBLED.findall(str(m))) <= 5]
        is_clear = legible and legible[0].coherence > 0.15 + max(
            (m.coherence for m in legible[1:]), default=0
        )
        options = {m.encoding: str(m).split(" ")[0] for m in legible[: 1 if is_clear else None]}
    shown = listed(f"{page} ({word!r})" for page, word in options.items())
    if len(options) != 1:
        raise InputError(
            f"{path} is not UTF-8, and its encoding is unclear{shown and ': it may be '}{shown}. "
            "Name it in --encoding, or save the file as UTF-8."
        )
    notes.append(f"The text is not UTF-8, and was read as {shown}. --encoding overrides that.")
    return next(iter(options))
