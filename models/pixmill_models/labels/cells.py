"""Several labels or captions in one cell: joined by a separator, or written as a list."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from pixmill_models.labels.examples import as_label, quoted
from pixmill_models.labels.table import Table

# The first that a file uses is its joiner, so "paris, france|night" is two labels.
JOINERS = "|;,\t\n"
STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
# A Python list, tuple or set of strings, or NumPy's, which has no commas.
STRINGS = re.compile(rf"[\[({{]\s*(?:(?:{STRING.pattern})[,\s]*)*[\])}}]")
BARE_LIST = re.compile(r"""\[([^\[\]'"{}]*)\]""")
# Half of a list or of a quoted cell that was split by mistake. 12" is a size, not a fragment.
FRAGMENT = re.compile(r"""^\[['"{\[]|^\{['"]|^\[[^\]]*$|^[^\[]*\]$|^"[^"]*$|^[^"]*[^"\d]"$""")
WORD_BREAK = re.compile(r"[ /+]+")


def as_strings(cell: str) -> list[str] | None:
    """The items of a JSON or Python list of strings. None if the cell is anything else."""
    if not STRINGS.fullmatch(cell):
        return None
    return [_unquoted(string) for string in STRING.findall(cell)]


def split_labels(table: Table, lines: Mapping[str, int]) -> tuple[dict[str, list[str]], list[str]]:
    """Each cell's labels, and remarks, given every distinct cell with its first line."""
    lists = {cell: items for cell in lines if (items := _as_list(cell)) is not None}
    joined = [cell for cell in lines if cell not in lists]
    joiner = next((mark for mark in JOINERS if any(mark in cell for cell in joined)), None)
    split = {cell: _labels(cell.split(joiner) if joiner else [cell]) for cell in joined}
    known = {label for labels in split.values() for label in labels}
    for cell, labels in split.items():
        for label in labels:
            _check(table, lines[cell], label, known, joiner)
    remarks = _ambiguities(split, sorted(known), joiner)
    return split | {cell: _labels(items) for cell, items in lists.items()}, remarks


def _as_list(cell: str) -> list[str] | None:
    bare = BARE_LIST.fullmatch(cell)
    return re.split(r"[|;,]", bare[1]) if bare else as_strings(cell)


def _unquoted(string: str) -> str:
    with suppress(ValueError):
        return str(json.loads(string))
    return re.sub(r"\\(?:[nrt]|xa0|(.))", lambda escape: escape[1] or " ", string[1:-1])


def _labels(items: list[str]) -> list[str]:
    labels = (as_label(item) for item in items)
    return [label[1:-1] if STRING.fullmatch(label) else label for label in labels if label]


def _check(table: Table, line: int, label: str, known: set[str], joiner: str | None) -> None:
    if FRAGMENT.search(label):
        raise table.error(
            line, f"has a stray quote or bracket: {quoted(label)}. Write labels as cat|dog."
        )
    parts = _labels(re.split(r"[;,]", label))
    if parts != [label] and all(part in known for part in parts):
        raise table.error(
            line,
            f"has {quoted(label)}, but other lines join labels with '{joiner}'. "
            "Use one separator in the whole file.",
        )


def _ambiguities(split: dict[str, list[str]], known: list[str], joiner: str | None) -> list[str]:
    """Remarks on cells that may have been meant another way."""
    if whole := next((label for label in known if re.search(r"[;,]", label)), None):
        return [f"{quoted(whole)} is read as one label, since '{joiner}' joins the file's labels."]
    several = next((cell for cell, labels in split.items() if len(labels) > 1), None)
    if several and joiner and joiner not in "|;":
        return [f"{quoted(several)} is read as {len(split[several])} labels."]
    words = {word for label in known for word in WORD_BREAK.split(label)}
    phrase = next(filter(WORD_BREAK.search, known), None)
    if phrase and not joiner and len(words) <= len(known):
        return [f"{quoted(phrase)} is read as one label. Join several labels with '|'."]
    return []
