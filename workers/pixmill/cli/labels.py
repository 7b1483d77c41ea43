"""What the commands that read labels share."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import TaskID

from pixmill.cli.output import pace, progress, remark, remarks
from pixmill_models.runtime.errors import some

if TYPE_CHECKING:
    from pixmill_models.inputs import Context
    from pixmill_models.labels import LabelFile
    from pixmill_models.runtime.names import Role

PANEL = "Labels"
LABELS_HELP = "A CSV file, a COCO JSON file, or a folder with a folder for each class."
Labels = Annotated[Path, typer.Argument(metavar="LABELS", help=LABELS_HELP)]
ImageColumn = Annotated[
    str | None, typer.Option(help="The column that names the images.", rich_help_panel=PANEL)
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", help="A column to read. Give it again for more.", rich_help_panel=PANEL
    ),
]
SkipMissing = Annotated[
    bool,
    typer.Option("--skip-missing", help="Skip images that cannot be read.", rich_help_panel=PANEL),
]
Name = Annotated[str, typer.Option(help="What to call the new model.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Reuse the name of an earlier model.")]

# Without a terminal, print a line of progress this often.
LINE_SECONDS = 15


def read(
    path: Path, role: "Role", image_column: str | None, columns: list[str] | None
) -> "LabelFile":
    from pixmill_models.labels import read_labels
    from pixmill_models.runtime.names import Role

    file = read_labels(
        path,
        "captions" if role is Role.CAPTIONER else "labels",
        image_column=image_column,
        columns=columns or [],
    )
    for line in file.remarks:
        remark(line)
    if role is not Role.CAPTIONER:
        return file
    if bare := [example.image for example in file.examples if not example.captions]:
        remark(f"Leaving out images with no caption: {some(bare)}.")
    return replace(file, examples=[example for example in file.examples if example.captions])


@contextmanager
def working(*, skip_missing: bool) -> Iterator["Context"]:
    """A context that shows its progress, and says on Ctrl-C that nothing is lost."""
    from pixmill.settings import read_settings
    from pixmill_models.inputs import Context
    from pixmill_models.runtime.devices import choose_device

    settings = read_settings()
    bar_of: dict[str, TaskID] = {}
    # The step under way, and when and where it began.
    current, started, first, last = "", 0.0, 0, 0
    told = time.monotonic()

    def show(step: str, done: int, total: int) -> None:
        nonlocal told, current, started, first, last
        now = time.monotonic()
        if step not in bar_of:
            bar_of[step] = bars.add_task(step, note="")
        if step != current or done <= last:
            current, started, first = step, now, done
        last = done
        note = pace((done - first) / (now - started) if now > started else None, total - done)
        bars.update(bar_of[step], completed=done, total=total, note=note)
        if not remarks.is_terminal and now - told > LINE_SECONDS:
            told = now
            remark(f"{step}: {done:,} of {total:,}{', ' if note else ''}{note}")

    try:
        with progress() as bars:
            yield Context(
                device=choose_device(settings.device),
                precision=settings.precision,
                progress=show,
                remark=remark,
                skip_missing=skip_missing,
                max_pixels=settings.max_pixels,
            )
    except KeyboardInterrupt:
        remark("Stopping. Vectors and finished epochs are kept, and the same command resumes.")
        raise typer.Exit(130) from None
