"""COCO JSON: the categories of the objects in each image, or its captions."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pixmill_models.labels.examples import Kind, LabelFile, gather, quoted, trimmed
from pixmill_models.runtime.errors import ModelError

Entry = dict[str, Any]


def read_coco(path: Path, text: str, kind: Kind) -> LabelFile:
    coco = _parse(path, text)
    images = _by_id(path, coco, "images", "file_name")
    annotations = _section(path, coco, "annotations")
    _check_kind(path, annotations, kind)
    categories = _by_id(path, coco, "categories", "name") if kind == "labels" else {}
    texts: dict[str, list[str]] = {image_id: [] for image_id in images}
    for number, annotation in enumerate(annotations, start=1):
        where = f"{path}: entry {number} of 'annotations'"
        found = texts[_reference(where, annotation, "image_id", images)]
        if kind == "captions":
            found.append(_text(where, annotation, "caption"))
        else:
            found += (categories[key] for key in _category_ids(where, annotation, categories))
    entries = ((images[image_id], found) for image_id, found in texts.items())
    return gather(kind, entries, folders=_folders(path), declared=categories.values())


def _parse(path: Path, text: str) -> Entry:
    try:
        coco = json.loads(text, object_hook=_without_segmentation)
    except json.JSONDecodeError as error:
        raise ModelError(
            f"{path}, line {error.lineno}, column {error.colno}, is not valid JSON: "
            f"{error.msg.removesuffix(' at')}. Export it again as COCO JSON."
        ) from error
    except (RecursionError, ValueError) as error:
        raise ModelError(f"{path} is not COCO JSON. Export it again.") from error
    return coco if isinstance(coco, dict) else {}


def _without_segmentation(entry: Entry) -> Entry:
    """Segmentation outlines are most of a file, and would take gigabytes of memory."""
    entry.pop("segmentation", None)
    return entry


def _section(path: Path, coco: Entry, name: str) -> list[Entry]:
    entries = coco.get(name)
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ModelError(
            f"{path} is not COCO JSON: it has no list of objects called '{name}'. "
            "Export it as COCO JSON or as a CSV."
        )
    return entries


def _by_id(path: Path, coco: Entry, section: str, field: str) -> dict[str, str]:
    names: dict[str, str] = {}
    for number, entry in enumerate(_section(path, coco, section), start=1):
        where = f"{path}: entry {number} of '{section}'"
        key, name = _id(where, entry, "id"), trimmed(_text(where, entry, field))
        if not name:
            raise ModelError(f"{where} has an empty '{field}'. Fill it in.")
        if names.setdefault(key, name) != name:
            raise ModelError(
                f"{where} gives {quoted(name)} the id {quoted(key)} of {quoted(names[key])}. "
                "Give each its own."
            )
    return names


def _check_kind(path: Path, annotations: list[Entry], kind: Kind) -> None:
    fields = {"labels": {"category_id", "segments_info"}, "captions": {"caption"}}
    held = [name for name, keys in fields.items() if any(keys & set(one) for one in annotations)]
    if held and kind not in held:
        raise ModelError(f"{path} has {held[0]}, and {kind} are needed. Give a file of {kind}.")


def _category_ids(where: str, annotation: Entry, categories: dict[str, str]) -> Iterator[str]:
    # A panoptic annotation lists all of its image's objects.
    segments = annotation.get("segments_info")
    for one in segments if isinstance(segments, list) else [annotation]:
        yield _reference(where, one if isinstance(one, dict) else {}, "category_id", categories)


def _reference(where: str, entry: Entry, field: str, known: dict[str, str]) -> str:
    key = _id(where, entry, field)
    if key not in known:
        raise ModelError(
            f"{where} has the {field} {quoted(key)}, which the file does not list. "
            "List it, or delete the annotation."
        )
    return key


def _id(where: str, entry: Entry, field: str) -> str:
    """Exporters write one id as 7, 7.0 and "7"."""
    value = entry.get(field)
    if not isinstance(value, int | float | str):
        raise ModelError(f"{where} has no '{field}'. Add it, or delete the entry.")
    return str(value).strip().removesuffix(".0")


def _text(where: str, entry: Entry, field: str) -> str:
    value = entry.get(field)
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise ModelError(f"{where} has no text in '{field}'. Add it, or delete the entry.")
    return str(value)


def _folders(path: Path) -> list[Path]:
    """Where COCO itself, CVAT, FiftyOne and Roboflow put the images."""
    here, above = path.parent, path.resolve().parent.parent
    # "instances_train2017" names the folder "train2017".
    splits = [path.stem.rpartition("_")[2], path.stem.partition("_")[2], path.stem]
    places = [here, here / "images", here / "data"]
    for base in (above, above / "images", here, here / "images"):
        places += [base / split for split in splits if split]
    places += [above / "images", above]
    return [place for place in dict.fromkeys(places) if place.is_dir()]
