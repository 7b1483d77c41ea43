"""An evaluation as one HTML file, with the pictures of its mistakes inside."""

import base64
import io
from functools import cache
from pathlib import Path

import jinja2
from PIL import Image

from pixmill_models.decoding import decode
from pixmill_models.evaluation.findings import Findings
from pixmill_models.formats import BadImage
from pixmill_models.sources import Labelled

THUMBNAIL = 200
# How every report starts, so that one can be told from a file that must not be replaced.
START = "<!doctype html>\n<!-- A Pixmill evaluation -->"


def html_report(findings: Findings, *, title: str) -> str:
    text = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(
        text
    )
    return (
        f"{START}\n{template.render(findings=findings, title=title, thumbnail=cache(_thumbnail))}"
    )


def _thumbnail(image: Labelled) -> str:
    try:
        picture = decode(image.source.read(), side=THUMBNAIL)
    except BadImage:
        return "data:,"
    scale = THUMBNAIL / max(picture.width, picture.height)
    size = (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    file = io.BytesIO()
    picture.pixels.resize(size, Image.Resampling.LANCZOS).save(file, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
