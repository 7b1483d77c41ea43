"""The words by which an image is found, as tokens for the index's full-text search.

A label, such as a tag, is found only by a query that is the whole of it: "dog" does not find "hot
dog". A text, such as a file name, is found by any part. A new source of words is one more line in
`labels_of` or `texts_of`.

The tokens are made here and the index only looks them up, so rows that it has not reached yet are
found in just the same way.
"""

import re
import unicodedata
from functools import lru_cache

from pixmill.results.records import Record
from pixmill_models.formats import named_like_image

WORDS = "words"
# Folded text has no capitals, so no word of a text can be taken for one of these.
LABEL, BLANK = "L", "BLANK"
IS_BLANK = f"contains_tokens({WORDS}, '{BLANK}')"
# Chinese, Japanese, Thai, Lao, Khmer and Burmese have no spaces, and Korean joins its particles on.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
WORD = re.compile(rf"(\d+)|((?:(?=\w)[{UNSPACED}])+)|([^\W\d_{UNSPACED}]+)")
# The shortest part that is found inside a longer word: of digits, of unspaced letters, and of
# other letters. With fewer, "car" would find "carnival" and "rain" would find "train".
PART_LENGTHS = (4, 2, 5)
# A hash or a UUID is one word. Split at its digits, one in 400 would be found as a "bed".
HEX = re.compile(r"(?<![a-z])[0-9a-f][0-9a-f-]{5,}(?![a-z])", re.IGNORECASE)
HASH_LENGTH, HASH_LETTER_RUNS, HASH_PART = 16, 3, 6
CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# Those of Latin, Greek and Cyrillic letters, Hebrew and Arabic vowels, and what cannot be seen.
ACCENTS = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u200b-\u200f\ufe00-\ufe0f]")
# Unicode does not take these apart.
PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})


def labels_of(record: Record) -> list[str]:
    return [tag.label for tag in record.tags.items] if record.tags else []


def texts_of(record: Record) -> list[str]:
    """Not the folders: all of "train/" would be found as trains. `--prefix` finds a folder."""
    return [_file_name(record.source.key)]


def words_of(record: Record) -> str:
    """The value of the record's `words` column."""
    tokens = [_label_token(label) for label in labels_of(record)]
    for text in texts_of(record):
        tokens += _text_tokens(text)
    if record.image and record.image.blank:
        tokens.append(BLANK)
    return " ".join(dict.fromkeys(tokens))


def has_label(query: str) -> str:
    """An SQL condition: the query is one of the image's labels."""
    return _has([_label_token(query)])


def has_text(query: str) -> str:
    """An SQL condition: every word of the query is in the image's texts."""
    rest, tokens = _without_hashes(_file_name(query) if named_like_image(query) else query)
    condition = _has([*tokens, *(one for word in _words(rest) for one in _parts(*word))])
    if HEX.fullmatch(query.strip()):
        return f"({condition} OR {_has(_hash_tokens(query.strip()))})"
    return condition


def _has(tokens: list[str]) -> str:
    """Tokens hold only letters and digits, so they need no quoting."""
    return f"contains_tokens({WORDS}, '{' '.join(tokens)}')" if tokens else "false"


def _file_name(key: str) -> str:
    return key.rpartition("/")[2]


@lru_cache(maxsize=2**15)
def _label_token(label: str) -> str:
    """Signs count, so that "C++" is not "C" and an emoji can be a label."""
    signs = re.sub(r"[\s_-]+", "", _folded(label))
    return LABEL + re.sub(r"\W", lambda sign: f"U{ord(sign[0]):X}", signs)


def _text_tokens(text: str) -> list[str]:
    """Each word, its parts, and what else a query for it may be."""
    text, tokens = _without_hashes(text)
    words = _words(text)
    if (spaced := CAMEL_CASE.sub(" ", text)) != text:
        words += _words(spaced)
    for word, length in words:
        tokens += _parts(word, length)
        if word.isdigit():
            tokens += [word.lstrip("0") or "0", word[:2], word[:3]]
        elif length == PART_LENGTHS[1]:
            tokens += word
    return tokens


def _without_hashes(text: str) -> tuple[str, list[str]]:
    """The rest of `text`, and the tokens of its hashes."""
    tokens = []
    for run in HEX.findall(text):
        if len(run) >= HASH_LENGTH and len(re.findall("[a-fA-F]+[0-9]", run)) >= HASH_LETTER_RUNS:
            text = text.replace(run, " ")
            tokens += _hash_tokens(run)
    return text, tokens


def _hash_tokens(run: str) -> list[str]:
    return _parts(run.replace("-", "").lower(), HASH_PART)


def _words(text: str) -> list[tuple[str, int]]:
    """Each with the length of its parts."""
    found = WORD.finditer(_without_marks(_folded(text)))
    return [(word[0], PART_LENGTHS[(word.lastindex or 0) - 1]) for word in found]


def _parts(word: str, length: int) -> list[str]:
    return [word[start : start + length] for start in range(max(1, len(word) - length + 1))]


def _folded(text: str) -> str:
    """Without case, accents or the wide forms of letters."""
    if text.isascii():
        return text.lower()
    plain = ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", plain).translate(PLAIN_LETTERS)


def _without_marks(text: str) -> str:
    """The vowel signs of Indic scripts and Thai would otherwise split a word."""
    if text.isascii():
        return text
    return "".join(one for one in text if not unicodedata.category(one).startswith("M"))
