"""CSV text as a header and rows: the separator, the quotes, and any lines above the header."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pixmill_models.formats import named_like_image
from pixmill_models.labels import headings
from pixmill_models.labels.examples import trimmed
from pixmill_models.runtime.errors import ModelError

SEPARATORS = ",;\t|"
DECLARED_SEPARATOR = re.compile(r'"?sep=([^\n])"?[,;\t|]*(?=\n)', re.IGNORECASE)
LINE = re.compile(r"[^\n]*\n|[^\n]+")
# The header and the separator are detected from this many rows.
HEAD_ROWS = 100


class Row(NamedTuple):
    line: int
    cells: list[str]  # trimmed, and without the empty ones at the end

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True, kw_only=True)
class Table:
    path: Path
    header: list[str]  # empty if the file has none
    rows: list[Row]

    def error(self, line: int, problem: str) -> ModelError:
        return ModelError(f"{self.path}, line {line}, {problem}")


def read_table(path: Path, text: str, image_column: str | None) -> Table:
    if declared := DECLARED_SEPARATOR.match(text):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = max(SEPARATORS, key=lambda mark: _fit(_head(text, mark), image_column))
    rows = _all_rows(path, text, separator)
    at = _header_at(rows[:HEAD_ROWS], image_column)
    if at is not None:
        header = rows[at].cells
        # Files joined end to end repeat their header.
        body = [row for row in rows[at + 1 :] if row.cells != header]
        return Table(path=path, header=header, rows=body)
    start = _first_image_at(rows[:HEAD_ROWS])
    if start is None:
        raise ModelError(
            f"{path} has no header with an image column and one more. Start it with a line such "
            "as 'image,labels' or 'image,caption', or name the column with --image-column."
        )
    return Table(path=path, header=[], rows=rows[start:])


def _head(text: str, separator: str) -> list[Row]:
    """The first rows, each line by itself, so that a broken quote does not hide the rest."""
    lines = filter(lambda line: line.strip(SEPARATORS + " \n"), _lines(text))
    cut = (line[: csv.field_size_limit()] for line in islice(lines, HEAD_ROWS))
    split = (next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in cut)
    return [_row(0, cells) for cells in split]


def _fit(head: list[Row], image_column: str | None) -> tuple[bool, int, int]:
    """How well a separator splits a file. The greater, the better."""
    at = _header_at(head, image_column)
    header = [] if at is None else head[at].cells
    with_images = sum(len(row.cells) > 1 and _has_image(row) for row in head)
    return _names_images(header, image_column), with_images, len(header)


def _header_at(head: list[Row], image_column: str | None) -> int | None:
    """The row that names the image column or, failing that, the one above the first image."""
    end = next((at for at, row in enumerate(head) if _filled(row) > 1 and _has_image(row)), None)
    named = [at for at, row in enumerate(head[:end]) if _names_images(row.cells, image_column)]
    if named:
        return max(named, key=lambda at: (_known(head[at]), _filled(head[at])))
    first = _first_image_at(head)
    if first is None:
        # If the user misnamed a column, any header serves to list the columns that exist.
        wide = (at for at, row in enumerate(head) if _filled(row) > 1)
        return next((at for at in wide if image_column or _known(head[at])), None)
    return first - 1 if first and len(head[first - 1].cells) > 1 else None


def _names_images(cells: list[str], image_column: str | None) -> bool:
    names = [headings.plain(cell) for cell in cells if cell]
    is_chosen = image_column is not None and headings.plain(image_column) in names
    return len(names) > 1 and (is_chosen or any(map(headings.IMAGE.fullmatch, names)))


def _first_image_at(head: list[Row]) -> int | None:
    return next((at for at, row in enumerate(head) if _has_image(row)), None)


def _has_image(row: Row) -> bool:
    return any(map(named_like_image, row.cells))


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _known(row: Row) -> int:
    return sum(map(headings.is_known, row.cells))


def _all_rows(path: Path, text: str, separator: str) -> list[Row]:
    try:
        return list(_rows(path, text, separator))
    except ModelError:
        # People who line up columns leave spaces after closing quotes, which `csv` refuses.
        tight = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', text, flags=re.MULTILINE)
        return list(_rows(path, tight, separator))


def _rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            row = _unwrapped(_row(line, cells), separator)
            if reader.line_num > line and _swallows_rows(row, separator):
                raise _unbalanced(path, line)
            if row.cells:
                yield row
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error) and reader.line_num == line:
            limit = f"{csv.field_size_limit():,} characters"
            raise ModelError(f"{path}, line {line}, has a cell of over {limit}.") from error
        raise _unbalanced(path, line) from error


def _unwrapped(row: Row, separator: str) -> Row:
    """Excel quotes a whole row if it opened the file with another separator than the file's."""
    if len(row.cells) != 1 or "\n" in row.cells[0] or _has_image(row):
        return row
    inner = _row(row.line, next(csv.reader(row.cells, delimiter=separator)))
    return inner if _has_image(inner) else row


def _swallows_rows(row: Row, separator: str) -> bool:
    """Whether a cell of several lines is really several rows, between two stray quotes."""
    later = [line for cell in row.cells for line in cell.split("\n")[1:]]
    if any(named_like_image(part.strip(' "')) for line in later for part in line.split(separator)):
        return True
    return not _has_image(row) and not _known(row) and any(separator in line for line in later)


def _unbalanced(path: Path, line: int) -> ModelError:
    return ModelError(
        f"{path}, line {line}, has a quote that does not close at the end of its cell. "
        'Put the whole cell in quotes, and write a quote inside it as "".'
    )


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in LINE.finditer(text))


def _row(line: int, cells: list[str]) -> Row:
    kept = [trimmed(cell) for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return Row(line, kept)
