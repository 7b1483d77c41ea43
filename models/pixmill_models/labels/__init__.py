"""Label files as people have them: a CSV, a COCO JSON file, or a folder for each class."""

from collections.abc import Sequence
from pathlib import Path

from pixmill_models.labels.coco import read_coco
from pixmill_models.labels.examples import Example, Kind, LabelFile
from pixmill_models.labels.folders import read_folders
from pixmill_models.labels.rows import read_rows
from pixmill_models.labels.table import read_table
from pixmill_models.labels.text import is_json, read_text
from pixmill_models.runtime.errors import ModelError

__all__ = ["Example", "Kind", "LabelFile", "read_labels"]


def read_labels(
    path: Path, kind: Kind, *, image_column: str | None = None, columns: Sequence[str] = ()
) -> LabelFile:
    """Read each image's labels or captions. Raises `ModelError` if the file is ambiguous."""
    try:
        found = _read(path, kind, image_column, columns)
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    if not found.examples:
        raise ModelError(f"{path} lists no images.")
    if not found.labels and not any(example.captions for example in found.examples):
        raise ModelError(f"{path} has no {kind} for any of its images.")
    return found


def _read(path: Path, kind: Kind, image_column: str | None, columns: Sequence[str]) -> LabelFile:
    text = None if path.is_dir() else read_text(path)
    if text is not None and not is_json(path, text):
        return read_rows(read_table(path, text, image_column), kind, image_column, columns)
    if image_column or columns:
        raise ModelError(f"{path} is not a CSV. Leave out --image-column and --column.")
    return read_folders(path, kind) if text is None else read_coco(path, text, kind)
