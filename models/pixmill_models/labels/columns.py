"""Which columns of a table hold the images, and which their labels or captions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from pixmill_models.formats import named_like_image
from pixmill_models.labels import headings
from pixmill_models.labels.examples import Kind, as_label, listed, quoted
from pixmill_models.labels.flags import flag, mostly_flags, some_flags
from pixmill_models.labels.table import Table
from pixmill_models.runtime.errors import ModelError

# Under an unrecognised heading, cells of this many words are captions.
SENTENCE_WORDS = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class Column:
    at: int
    heading: str
    cells: list[str]  # one for each of the table's rows

    @property
    def name(self) -> str:
        return self.heading or f"column {self.at + 1}"

    @cached_property
    def holds_flags(self) -> bool:
        return mostly_flags(self.cells)

    @cached_property
    def holds_images(self) -> bool:
        filled = [cell for cell in self.cells if cell]
        return 2 * sum(map(named_like_image, filled)) > len(filled)

    def headed(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.fullmatch(headings.plain(self.heading))


@dataclass(frozen=True, kw_only=True)
class Choice:
    image: Column
    texts: list[Column]  # cells of labels or captions
    flags: list[Column]  # 0/1, with the label as the heading
    unused: list[Column]  # left out without the user having said so
    remarks: list[str]


def choose(table: Table, kind: Kind, image_name: str | None, names: Sequence[str]) -> Choice:
    every = _columns(table)
    image = _named(table, every, [image_name])[0] if image_name else _image_column(table, every)
    rest = [column for column in every if column is not image]
    remarks: list[str] = []
    unused: list[Column] = []
    if names:
        used = _named(table, every, names)
        if image in used:
            raise ModelError(f"{table.path}: {quoted(image.name)} holds the images, not {kind}.")
    else:
        rest = [column for column in rest if not _is_index(column)]
        used = _caption_columns(table, rest) if kind == "captions" else _label_columns(table, rest)
        used, remarks = (used, []) if used else _only_column(table, kind, rest)
        if unused := [column for column in rest if column not in used]:
            remarks.append(f"Columns not used: {_names(unused)}. Choose columns with --column.")
    flags = _flag_columns(used) if kind == "labels" else []
    texts = [column for column in used if column not in flags]
    return Choice(image=image, texts=texts, flags=flags, unused=unused, remarks=remarks)


def _columns(table: Table) -> list[Column]:
    header = table.header or [""] * max(len(row.cells) for row in table.rows)
    columns = (
        Column(at=at, heading=heading, cells=[row.cell(at) for row in table.rows])
        for at, heading in enumerate(header)
    )
    return [column for column in columns if column.heading or any(column.cells)]


def _named(table: Table, every: list[Column], names: Sequence[str]) -> list[Column]:
    chosen: set[Column] = set()
    for name in names:
        exact = [column for column in every if as_label(column.name) == as_label(name)]
        alike = [column for column in every if headings.plain(column.name) == headings.plain(name)]
        if not alike:
            raise ModelError(f"{table.path} has no column {quoted(name)}. It has {_names(every)}.")
        chosen.update(exact or alike)
    return [column for column in every if column in chosen]


def _image_column(table: Table, every: list[Column]) -> Column:
    headed = [column for column in every if column.headed(headings.IMAGE)]
    found = (
        [column for column in headed if column.holds_images]
        or [column for column in every if column.holds_images]
        or [column for column in headed if not column.holds_flags]
        or headed
    )
    if len(found) != 1:
        raise ModelError(
            f"{table.path}: which of {_names(found or every)} holds the images? "
            "Name it with --image-column."
        )
    return found[0]


def _is_index(column: Column) -> bool:
    is_numbers = all(cell.isdigit() for cell in column.cells if cell)
    is_first_or_headed = bool(column.heading) or column.at == 0
    return is_numbers and is_first_or_headed and bool(column.headed(headings.INDEX))


def _caption_columns(table: Table, rest: list[Column]) -> list[Column]:
    texts = [column for column in rest if not column.holds_flags]
    return _family(table, texts, headings.CAPTIONS, "captions")


def _label_columns(table: Table, rest: list[Column]) -> list[Column]:
    flags = [column for column in rest if column.heading and column.holds_flags]
    texts = [column for column in rest if column not in flags]
    filled = [column for column in texts if any(column.cells)]
    if lists := _family(table, filled if flags else texts, headings.LABELS, "labels"):
        if len(flags) > 1:
            raise _which(table, "labels", lists + flags)
        return lists
    if len(flags) == 1 and any(map(_is_unknown, filled)):
        raise _which(table, "labels", rest)
    # A "label" of 0 and 1 is two classes, and "verified" beside it may not be a third.
    if len(flags) == 2 and sum(bool(column.headed(headings.LABELS)) for column in flags) == 1:
        raise _which(table, "labels", flags)
    if flags:
        flags += filter(_is_messy_flag_column, filled)
    # Where a blank means no, an empty column is a label that no image has.
    if any(all(map(flag, filter(None, column.cells))) for column in flags):
        flags += [column for column in texts if column not in filled and _is_unknown(column)]
    return flags


def _flag_columns(used: list[Column]) -> list[Column]:
    flags = [column for column in used if column.heading and column.holds_flags]
    lists = [column for column in used if column.headed(headings.LABELS)]
    # Under "label", or under "label1" beside a "label2" of other numbers, 0 and 1 are classes.
    if not flags or (lists == used and (len(used) == 1 or flags != used)):
        return []
    others = [column for column in used if column not in flags + lists]
    return flags + [
        column for column in others if not any(column.cells) or _is_messy_flag_column(column)
    ]


def _is_messy_flag_column(column: Column) -> bool:
    """Whether a column beside 0/1 columns is one of them, though most of its values are not."""
    return bool(column.heading) and _is_unknown(column) and some_flags(column.cells)


def _family(table: Table, rest: list[Column], pattern: re.Pattern[str], kind: Kind) -> list[Column]:
    """The columns headed by one word, such as "tag 1" and "tag 2". The kind's own word wins."""
    families: dict[str, list[Column]] = {}
    for column in rest:
        if match := column.headed(pattern):
            families.setdefault(match["word"] + "s", []).append(column)
    found = families.get(kind) or [column for family in families.values() for column in family]
    if kind not in families and len(families) > 1:
        raise _which(table, kind, found)
    return found


def _only_column(table: Table, kind: Kind, rest: list[Column]) -> tuple[list[Column], list[str]]:
    """The one column that can be meant, where no heading says so."""
    other: Kind = "captions" if kind == "labels" else "labels"
    filled = [column for column in rest if any(column.cells)]
    if not filled:
        raise ModelError(f"{table.path} has images and no {kind}. Add a column headed '{kind}'.")
    if not table.header and (len(filled) > 1 or filled[0].holds_flags):
        raise ModelError(
            f"{table.path} has no header to say what its columns are. "
            "Add a first line that names them, such as 'image,labels' or 'image,cat,dog'."
        )
    likely = [column for column in filled if not column.headed(headings.METADATA)] or filled
    if all(_kind_of(column) == other for column in likely):
        raise ModelError(
            f"{table.path} has {other}, in {_names(likely)}, and {kind} are needed. "
            f"Give a file of {kind}, or name their column with --column."
        )
    if len(likely) > 1 or not _is_unknown(likely[0]):
        raise _which(table, kind, filled)
    return likely, [f"The {kind} are read from {_names(likely)}."]


def _kind_of(column: Column) -> Kind:
    if column.holds_flags or column.headed(headings.LABELS):
        return "labels"
    if column.headed(headings.CAPTIONS):
        return "captions"
    phrases = (re.split(r"[|;,]", cell) for cell in column.cells if cell)
    words = median(max(len(phrase.split()) for phrase in cell) for cell in phrases)
    return "captions" if words >= SENTENCE_WORDS else "labels"


def _is_unknown(column: Column) -> bool:
    return not headings.is_known(column.heading) and not column.headed(headings.METADATA)


def _which(table: Table, kind: Kind, columns: list[Column]) -> ModelError:
    return ModelError(
        f"{table.path}: which of {_names(columns)} hold the {kind}? Name each with --column."
    )


def _names(columns: list[Column]) -> str:
    return listed(column.name for column in columns)
