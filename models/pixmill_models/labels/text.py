"""Reading a label file's text, and refusing files that are not label files."""

import re
from pathlib import Path

from pixmill_models.formats import named_like_image
from pixmill_models.runtime.errors import ModelError

# Twice COCO's largest annotation file. A file is held in memory whole.
MAX_FILE_BYTES = 10**9
SPREADSHEETS = frozenset({".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"})
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
# A Markdown code fence, around a file that was copied from a chat or a web page.
FENCED = re.compile(r"\s*```\w*(\n.*\n)```\s*", re.DOTALL)
SAVE_AS = 'Save it as "CSV UTF-8".'


def read_text(path: Path) -> str:
    size = path.stat().st_size
    if path.suffix.lower() in SPREADSHEETS:
        raise ModelError(f"{path} is a spreadsheet, not a CSV. {SAVE_AS}")
    if named_like_image(path.name):
        raise ModelError(f"{path} is an image. Give a CSV, COCO JSON or a folder of class folders.")
    if size > MAX_FILE_BYTES:
        raise ModelError(f"{path} is over {MAX_FILE_BYTES / 1e9:g} GB. Give a part of it.")
    fix = "Save it as UTF-8." if path.suffix.lower() == ".json" else SAVE_AS
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ModelError(f"{path}, line {line}, is not UTF-8 text. {fix}") from error
    if "\0" in text:
        raise ModelError(f"{path} is not UTF-8 text. {fix}")
    if not text or text.isspace():
        raise ModelError(f"{path} is empty.")
    return fenced[1] if (fenced := FENCED.fullmatch(text)) else text


def is_json(path: Path, text: str) -> bool:
    return path.suffix.lower() == ".json" or bool(JSON_START.match(text))
