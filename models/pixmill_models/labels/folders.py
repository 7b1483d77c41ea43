"""A folder for each class."""

import os
from collections.abc import Iterator
from pathlib import Path

from pixmill_models import formats
from pixmill_models.labels.examples import Kind, LabelFile, gather, listed
from pixmill_models.runtime.errors import ModelError

# What archivers, NAS boxes and Windows leave among photos, besides names that start with a dot.
HIDDEN = frozenset({"__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "__pycache__"})
SPLITS = frozenset({"train", "training", "test", "testing", "val", "valid", "validation"})


def read_folders(root: Path, kind: Kind) -> LabelFile:
    if kind == "captions":
        raise ModelError(f"{root} is a folder, which has no captions. Give a CSV or COCO JSON.")
    top = _visible(root)
    images = {folder.name: list(_images(folder)) for folder in top if folder.is_dir()}
    classes = [name for name, found in images.items() if found]
    _check_classes(root, classes, top)
    remarks = []
    if loose := [file.name for file in top if _is_image(file)]:
        remarks.append(f"Images in no class folder are not used: {listed(loose)}.")
    if empty := [name for name, found in images.items() if not found]:
        remarks.append(f"Folders with no images are not used: {listed(empty)}.")
    entries = (
        (image.relative_to(root).as_posix(), [name]) for name in classes for image in images[name]
    )
    return gather(kind, entries, folders=[root], remarks=remarks)


def _check_classes(root: Path, classes: list[str], top: list[Path]) -> None:
    files = [file.name for file in top if file.suffix.lower() in (".csv", ".tsv", ".json")]
    hint = f", or give a label file: {listed(files)}" if files else ""
    if not classes or (len(classes) == 1 and files):
        raise ModelError(f"{root} has no class folders. Put each class's images in a folder{hint}.")
    # "train" by itself may be a vehicle.
    if len(classes) > 1 and SPLITS.issuperset(name.lower() for name in classes):
        raise ModelError(
            f"{root} holds the splits {listed(classes)}, not classes. Give one of them{hint}."
        )


def _images(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link back up
        return
    for path in _visible(folder):
        if path.is_dir():
            yield from _images(path, above | {real})
        elif _is_image(path):
            yield path


def _visible(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted((path for path in paths if path.name not in HIDDEN), key=os.fspath)


def _is_image(path: Path) -> bool:
    """Images that are damaged or in a format we do not read count, so that they get named."""
    if formats.named_like_image(path.name):
        return not path.is_dir()
    if formats.named_like_other_file(path.name) or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(formats.HEAD_BYTES)
    try:
        return formats.screen(path.name, head)
    except formats.BadImage:
        return True
