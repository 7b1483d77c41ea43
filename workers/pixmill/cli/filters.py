"""The options by which several commands choose images."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pixmill.app import App
    from pixmill.index.filters import Filters

Tags = Annotated[
    list[str] | None, typer.Option("--tag", help="Only images with this tag. May be repeated.")
]
Since = Annotated[
    str, typer.Option(metavar="DATE", help="Only images taken on or after this, as in 2014-07.")
]
Until = Annotated[str, typer.Option(metavar="DATE", help="Only images taken on or before this.")]


def parse_filters(
    app: "App", tags: list[str] | None, prefix: str, since: str, until: str
) -> "Filters":
    from pixmill.index.filters import Filters
    from pixmill.ingest.intake import key_or_prefix

    prefix = key_or_prefix(prefix, app.settings.image_bucket)
    return Filters.parse(tags=tags or [], prefix=prefix, since=since, until=until).within(app)
