"""Printing. Results go to standard output; progress and remarks go to standard error."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn

from pixmill.errors import PixmillError
from pixmill.runtime.logs import printable, redact
from pixmill_models.formats import named_like_image

AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]

# Keys, tags and captions are untrusted text, so they are never read as markup.
_results = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
remarks = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def say(*lines: str) -> None:
    # A progress bar on the same terminal redraws itself only below its own console's output.
    console = remarks if _results.is_terminal and remarks.is_terminal else _results
    for line in lines:
        console.print(printable(line))


def remark(line: str) -> None:
    remarks.print(printable(line))


def print_error(line: str) -> None:
    remarks.print(f"Error: {printable(redact(line))}", style="red")


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def report(value: Any, *lines: str, as_json: bool) -> None:
    say_json(value) if as_json else say(*lines)


def require_writable(out: Path, *, option: str, holding: str, start: bytes) -> None:
    """Refuse a file that cannot be written, or that holds anything but an earlier output."""
    if out.is_dir():
        raise PixmillError(f"{option} needs a file, and '{out}' is a folder.")
    if not os.access(out if out.exists() else out.parent, os.W_OK):
        raise PixmillError(f"Cannot write '{out}': it or its folder is missing or read-only.")
    # `--out *.jpg` would write over the first photo.
    if named_like_image(out.name):
        raise PixmillError(f"{option} writes {holding}, and '{out}' is named like an image.")
    if out.is_file():
        with out.open("rb") as file:
            if file.read(len(start)) not in (b"", start):
                raise PixmillError(f"'{out}' holds something other than {holding}. Choose another.")


def progress() -> Progress:
    """Bars whose tasks each have a `note`, for the rate and the time left."""
    return Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=remarks,
        transient=True,
        redirect_stdout=False,
        disable=not remarks.is_terminal,
    )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(1, seconds):.0f} s"


def pace(rate: float | None, left: int) -> str:
    """'6.1/s, about 3 min left', or as much of that as is known."""
    if not rate:
        return ""
    speed = f"{rate:,.1f}/s" if rate >= 1 else f"{1 / rate:.1f} s each"
    return f"{speed}, about {duration(left / rate)} left" if left else speed


def confirm(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not answer.endswith("\n") or not sys.stdin.isatty():
        print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")
