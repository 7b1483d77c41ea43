"""A table's rows as examples."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from pixmill_models.formats import named_like_image
from pixmill_models.labels.cells import as_strings, split_labels
from pixmill_models.labels.columns import Choice, Column, choose
from pixmill_models.labels.examples import Kind, LabelFile, as_label, gather, listed, quoted
from pixmill_models.labels.flags import TICKS, flag
from pixmill_models.labels.table import Row, Table
from pixmill_models.runtime.errors import ModelError

# How R, pandas, SQL and people write an empty cell.
PLACEHOLDERS = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "-"})
FORMULA_ERROR = re.compile(r"#(NAME\?|REF!|VALUE!|DIV/0!|SPILL!)")

# For each row of a table, some of its cells, labels or captions.
ByRow = list[list[str]]


def read_rows(table: Table, kind: Kind, image_name: str | None, names: Sequence[str]) -> LabelFile:
    if not table.rows:
        raise ModelError(f"{table.path} has a header and no rows.")
    choice = choose(table, kind, image_name, names)
    remarks = list(choice.remarks)
    cells = _text_cells(table, kind, choice, remarks)
    if kind == "captions":
        texts = [[text for cell in row for text in _captions(cell)] for row in cells]
    else:
        _check_presence_column(table, choice)
        both = zip(_listed(table, cells, remarks), _flagged(table, choice, remarks), strict=True)
        texts = [in_lists + flagged for in_lists, flagged in both]
    return gather(
        kind,
        _entries(table, kind, choice.image, texts),
        folders=[table.path.parent],
        declared=[column.heading for column in choice.flags],
        remarks=remarks,
    )


def _entries(
    table: Table, kind: Kind, images: Column, texts: ByRow
) -> Iterator[tuple[str, list[str]]]:
    for row, image, found in zip(table.rows, images.cells, texts, strict=True):
        if image:
            yield image, found
        elif found:
            raise table.error(row.line, f"has {kind} and no image. Name the image on every row.")


def _text_cells(table: Table, kind: Kind, choice: Choice, remarks: list[str]) -> ByRow:
    spilled = [row for row in table.rows if table.header and len(row.cells) > len(table.header)]
    for row in spilled:
        _check_spill(table, kind, choice, row)
    if spilled:
        remarks.append(f"Cells past the header, as on line {spilled[0].line}, are read as labels.")
    cells = [
        [*(row.cell(column.at) for column in choice.texts), *_spill(table, row)]
        for row in table.rows
    ]
    for row, found in zip(table.rows, cells, strict=True):
        if failed := next(filter(FORMULA_ERROR.fullmatch, found), None):
            raise table.error(row.line, f"has a failed formula, {quoted(failed)}. Type the text.")
    if blanks := {cell for found in cells for cell in found if cell in PLACEHOLDERS}:
        remarks.append(f"Cells of {listed(sorted(blanks))} are read as empty.")
    return [[cell for cell in found if cell and cell not in PLACEHOLDERS] for found in cells]


def _spill(table: Table, row: Row) -> list[str]:
    return row.cells[len(table.header) :] if table.header else []


def _check_spill(table: Table, kind: Kind, choice: Choice, row: Row) -> None:
    """Cells past the header are unambiguous only under "image,labels", as more labels."""
    is_list = kind == "labels" and len(table.header) == 2 and bool(choice.texts)
    if not is_list or choice.image.at > 0 or any(map(named_like_image, row.cells[1:])):
        raise table.error(
            row.line,
            f"has {quoted(row.cells[-1])} past the header's {len(table.header)} columns. "
            "Put a cell that holds the separator in quotes, or give the column a heading.",
        )


def _captions(cell: str) -> list[str]:
    strings = as_strings(cell)
    return [cell] if strings is None else strings


def _listed(table: Table, cells: ByRow, remarks: list[str]) -> ByRow:
    lines: dict[str, int] = {}
    for row, found in zip(table.rows, cells, strict=True):
        for cell in found:
            lines.setdefault(cell, row.line)
    labels, ambiguities = split_labels(table, lines)
    remarks += ambiguities
    return [[label for cell in found for label in labels[cell]] for found in cells]


def _flagged(table: Table, choice: Choice, remarks: list[str]) -> ByRow:
    _check_marks(table, choice.flags)
    labels: ByRow = [[] for _ in table.rows]
    for column in choice.flags:
        for row, cell, found in zip(table.rows, column.cells, labels, strict=True):
            is_yes = flag(cell)
            if is_yes is None:
                raise table.error(
                    row.line,
                    f"has {quoted(cell)} in the 0/1 column {quoted(column.name)}. "
                    "Write 0 or 1, or name the columns of labels with --column. "
                    "If these are classes, head the column 'label'.",
                )
            if is_yes:
                found.append(column.heading)
    if gapped := [column.name for column in choice.flags if _has_gaps(column)]:
        remarks.append(f"Empty cells among the 0s and 1s of {listed(gapped)} are read as 0.")
    return labels


def _has_gaps(column: Column) -> bool:
    values = set(column.cells)
    return "" in values and any(value and not flag(value) for value in values)


def _check_marks(table: Table, flags: list[Column]) -> None:
    names = Counter(as_label(column.heading) for column in flags)
    if twice := [name for name, count in names.items() if count > 1]:
        raise ModelError(
            f"{table.path} has two columns headed {listed(twice)}. Rename or drop one."
        )
    values = {cell for column in flags for cell in column.cells}
    if values & TICKS and values & {"x", "X"}:
        raise ModelError(f"{table.path} has ticks and 'x', which may mean no. Write 1 and 0.")


def _check_presence_column(table: Table, choice: Choice) -> None:
    """Refuse "image,label,present", where a row may say that an image lacks its label."""
    if choice.flags:
        return
    for column in (column for column in choice.unused if column.holds_flags):
        first: dict[str, bool | None] = {}
        for row, image, cell in zip(table.rows, choice.image.cells, column.cells, strict=True):
            if image and first.setdefault(image, flag(cell)) != flag(cell):
                raise table.error(
                    row.line,
                    f"may say in {quoted(column.name)} whether its label holds. Delete the rows "
                    "whose label does not, and name the column of labels with --column.",
                )
