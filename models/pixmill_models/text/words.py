"""Word lists: the built-in one, and files that users write."""

import re
import unicodedata
from pathlib import Path

from pixmill_models.runtime.errors import ModelError

# How words become tags. It is part of the tagger's name, and a fleet keeps the one that it has.
# Raise it whenever the same words would give other tags or scores.
RECIPE = 2
MAX_WORDS = 20_000
MAX_LETTERS = 100
MAX_FILE_BYTES = MAX_WORDS * MAX_LETTERS
# A first line that names the column. To tag with one of these, put it last.
HEADING = re.compile(r"(?i)(word|label|tag|keyword|name|term)s?|categor(y|ies)|class(es)?")
# A first line that tells a spreadsheet how the columns are separated.
SEPARATOR_HINT = re.compile(r'(?i)\A"?sep=[,;\t|]"?[,;\t| ]*(?=[\r\n]|\Z)')
COLUMNS = re.compile(r"[,;\t|]")
# The commas and stops of Chinese, Japanese and Arabic, which no spreadsheet uses for columns.
LIST_MARKS = re.compile("[\uff0c\u3001\uff64\uff1b\uff5c\u3002\u060c\u061b]")
QUOTES = '"“”„‟«»「」『』\uff02'
# Soft hyphens, zero-width spaces and marks of direction. The two joiners are part of the spelling
# in scripts such as Persian, so they stay between two letters that are not Latin.
INVISIBLE = re.compile(
    "[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
    "|(?<![\u0600-\U0010ffff])[\u200c\u200d]|[\u200c\u200d](?![\u0600-\U0010ffff])"
)
COMMENT = re.compile(r"#+( |$)")
# Signs of a list kept as JSON, RTF, Markdown or an outline, which would end up in the tags.
MARKUP = re.compile(
    r"[#{}\[\]\\<>【】]"
    r"|^[-*+\u2010-\u2015\u2212\uff0d](?!\d)|^[•·・‣◦▪■●○①-⑳]"
    r"|^[(\uff08]?\d+[.):\uff0e\uff09](?!\d)"
    r"|^['\u2018\u201a].*['\u2018\u2019]$|:$|\uff1a"
)
NUMBERED = re.compile(r"\d+[ 、]\S")
# Joins words of which a picture gets only the best: "sunset / sunrise".
RIVALS = " / "

# A line's number, and its words.
Row = tuple[int, list[str]]


def builtin_words() -> list[str]:
    return read_words(Path(__file__).with_name("words.txt"))


def reference_words() -> list[str]:
    """The fixed words that the tagger compares each word's similarity with."""
    return read_words(Path(__file__).with_name("reference.txt"))


def are_same_words(read: list[str], stored: list[str], recipe: int) -> bool:
    """Whether a list is the one that a fleet has. Under the first recipe it lost its capitals."""
    return stored == ([entry.lower() for entry in read] if recipe == 1 else read)


def read_words(path: Path) -> list[str]:
    """Read a word or phrase a line, or one line of them. A repeat in any case is dropped."""
    rows = [(number, _split(line, COLUMNS)) for number, line in enumerate(_lines(path), start=1)]
    rows = [(number, cells) for number, cells in rows if not cells or not COMMENT.match(cells[0])]
    filled = [(number, cells) for number, cells in rows if cells]
    is_numbered = len(filled) > 1 and all(NUMBERED.match(cells[0]) for _, cells in filled)
    for number, cells in filled:
        if marked := cells[0] if is_numbered else next(filter(MARKUP.search, _words(cells)), None):
            raise ModelError(
                f"{path}, line {number}, is more than a plain word or phrase: '{marked:.40}'. "
                "Put one a line, with no bullets, numbers, quotes or brackets."
            )
    filled = _below_heading(path, filled, {number for number, cells in rows if not cells})

    for number, cells in filled:
        if len(cells) > 1 and len(filled) > 1:
            raise ModelError(
                f"{path}, line {number}, has {len(cells)} columns. Put one word or phrase a line."
            )
        if any(len(word) > MAX_LETTERS for one in _words(cells) for word in one.split(RIVALS)):
            raise ModelError(
                f"{path}, line {number}, has a phrase of over {MAX_LETTERS} characters."
            )
    words = _without_repeats([entry for _, cells in filled for entry in _words(cells)])
    count = sum(len(entry.split(RIVALS)) for entry in words)
    if not 0 < count <= MAX_WORDS:
        raise ModelError(f"{path} has {count:,} words; a list has 1 to {MAX_WORDS:,}.")
    return words


def _lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(f"{path} is too large for a word list of at most {MAX_WORDS:,} words.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ModelError(f"Cannot read the word list {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ModelError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise ModelError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    text = unicodedata.normalize("NFC", INVISIBLE.sub("", text))
    return SEPARATOR_HINT.sub("", text).splitlines()


def _split(text: str, marks: re.Pattern[str]) -> list[str]:
    pieces = (_unquoted(" ".join(piece.split())) for piece in marks.split(text))
    return [piece for piece in pieces if piece]


def _unquoted(text: str) -> str:
    """Quotes inside a phrase are part of it."""
    inner = text.strip(QUOTES + " ")
    return text if set(inner) & set(QUOTES) and text[0] not in QUOTES else inner


def _words(cells: list[str]) -> list[str]:
    return [word for cell in cells for word in _split(cell, LIST_MARKS)]


def _without_repeats(entries: list[str]) -> list[str]:
    """A word keeps the spelling that it has first."""
    first: dict[str, str] = {}
    spelled = (
        RIVALS.join(first.setdefault(word.lower(), word) for word in entry.split(RIVALS))
        for entry in entries
    )
    return list(dict.fromkeys(spelled))


def _below_heading(path: Path, filled: list[Row], blank: set[int]) -> list[Row]:
    """Drop a column's heading, and refuse what may be either a title or a word."""
    if len(filled) < 2:
        return filled
    headings = [len(cells) == 1 and bool(HEADING.fullmatch(cells[0])) for _, cells in filled[:3]]
    if headings[0]:
        return filled[1:]
    first, cells = filled[0]
    below = "".join(
        f" Line {number} looks like a heading."
        for (number, _), is_heading in zip(filled[:-1], headings, strict=False)
        if is_heading
    )
    gaps = [number for number, _ in filled[:-1] if number + 1 in blank]
    if below or (gaps == [first] and len(filled) > 2):
        raise ModelError(
            f"{path}, line {first}, may be a title or a word: '{cells[0]}'.{below} "
            "Start a title with '# ', or move a word to the end of the list."
        )
    return filled
