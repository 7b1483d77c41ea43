"""Word lists: the built-in one, and files that users write."""

import re
from pathlib import Path

from pixmill_models.runtime.errors import ModelError

MAX_WORDS = 20_000
MAX_LETTERS = 100
MAX_FILE_BYTES = MAX_WORDS * MAX_LETTERS
# A first line that names the column. To tag with one of these, put it last.
HEADING = re.compile(r"(word|label|tag|keyword|name|term)s?|categor(y|ies)|class(es)?")
COMMENT = re.compile(r"#+( |$)")
# Signs of a list kept as JSON, RTF, Markdown or an outline, which would end up in the tags.
MARKUP = re.compile(r"[#{}\[\]\\<>]|^[-*+•] |^\d+[.):] |^'.*'$|:$")
NUMBERED = re.compile(r"\d+ \S")
# Joins words of which a picture gets only the best: "sunset / sunrise".
RIVALS = " / "

# A line's number, and its words.
Row = tuple[int, list[str]]


def builtin_words() -> list[str]:
    return read_words(Path(__file__).with_name("words.txt"))


def reference_words() -> list[str]:
    """The fixed words that the tagger compares each word's similarity with."""
    return read_words(Path(__file__).with_name("reference.txt"))


def read_words(path: Path) -> list[str]:
    """Read a word or phrase a line, or one line of them, in lower case and without repeats."""
    rows = [(number, _cells(line)) for number, line in enumerate(_lines(path), start=1)]
    rows = [(number, cells) for number, cells in rows if not cells or not COMMENT.match(cells[0])]
    filled = [(number, cells) for number, cells in rows if cells]
    is_numbered = len(filled) > 1 and all(NUMBERED.match(cells[0]) for _, cells in filled)
    for number, cells in filled:
        if marked := cells[0] if is_numbered else next(filter(MARKUP.search, cells), None):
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
        if max(len(word) for cell in cells for word in cell.split(RIVALS)) > MAX_LETTERS:
            raise ModelError(
                f"{path}, line {number}, has a phrase of over {MAX_LETTERS} characters."
            )
    words = list(dict.fromkeys(cell for _, cells in filled for cell in cells))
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
    return text.splitlines()


def _cells(line: str) -> list[str]:
    cells = (" ".join(cell.lower().split()).strip('"') for cell in re.split(r"[,;\t|]", line))
    return [cell for cell in cells if cell]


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
