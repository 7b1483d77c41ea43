"""`pixmill evaluate`."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pixmill.cli import labels as shared
from pixmill.cli.connection import is_connected, open_app
from pixmill.cli.output import AsJson, count, remark, report, require_writable
from pixmill.errors import PixmillError
from pixmill_models.runtime.names import Role

if TYPE_CHECKING:
    from pixmill_models.evaluation.findings import Findings

WORST = 10


class Task(StrEnum):
    TAGS = "tags"
    RETRIEVAL = "retrieval"
    CAPTIONS = "captions"


ROLES = {Task.TAGS: Role.TAGGER, Task.RETRIEVAL: Role.EMBEDDER, Task.CAPTIONS: Role.CAPTIONER}


def evaluate(
    task: Annotated[Task, typer.Argument(case_sensitive=False, help="What to score.")],
    labels: shared.Labels,
    model: Annotated[str, typer.Option(help="A name from `pixmill models list`.")] = "default",
    gallery: Annotated[
        Path | None,
        typer.Option(metavar="LABELS", help="For retrieval: what to search. By default, LABELS."),
    ] = None,
    sample: Annotated[
        int | None, typer.Option(min=1, help="Score only this many images, the same each time.")
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option("--report", "--html", metavar="FILE.html", help="Show the mistakes here."),
    ] = None,
    image_column: shared.ImageColumn = None,
    columns: shared.Columns = None,
    skip_missing: shared.SkipMissing = False,
    as_json: AsJson = False,
) -> None:
    """Score a model on labelled images. The default tagger is given the labels as its words."""
    from pixmill.cli.startup import download
    from pixmill.results.config import default_models, models_with_settings
    from pixmill.settings import read_settings
    from pixmill.training import evaluation
    from pixmill.training.catalog import DEFAULTS
    from pixmill_models.evaluation.report import START, html_report
    from pixmill_models.runtime.plugins import plugins

    role = ROLES[task]
    if gallery and task is not Task.RETRIEVAL:
        raise PixmillError("--gallery is only for retrieval.")
    if html:
        require_writable(html, option="--report", holding="a report", start=START.encode())
    file = shared.read(labels, role, image_column, columns)
    others = shared.read(gallery, role, image_column, columns) if gallery else None
    # Local files and a model that is not in the results bucket need no servers.
    is_stored = model.lower() not in DEFAULTS and model not in plugins()
    app = open_app() if is_stored or is_connected() else None
    models = (
        app.stored_config().models
        if app
        else models_with_settings(default_models(), read_settings())
    )
    if model.lower() in DEFAULTS:
        download([models.captioner if role is Role.CAPTIONER else models.backbone])

    with shared.working(skip_missing=skip_missing) as context:
        name, findings = evaluation.evaluate(
            app, models, role, model, file, gallery=others, sample=sample, context=context
        )
        if html:
            page = html_report(findings, title=f"{name} on {labels.name}")
            html.write_text(page, encoding="utf-8", errors="replace")
            remark(f"The report is in {html}.")
    totals = {"model": name, "images": len(findings.digests), **findings.measures}
    report(totals | {"labels": findings.labels}, *_lines(name, findings), as_json=as_json)


def _lines(name: str, findings: "Findings") -> Iterator[str]:
    yield f"{name}, on {count(len(findings.digests), 'image')}:"
    for measure, value in findings.measures.items():
        yield f"  {measure:20} {value:.3f}"
    if findings.labels:
        yield "Worst labels:"
    for row in findings.labels[:WORST]:
        scores = [f"{key} {value:.2f}" for key, value in row.items() if isinstance(value, float)]
        yield f"  {row['label']:20} {', '.join(scores)} ({count(int(row['images']), 'image')})"
