"""The `pixmill` command. Each command imports what it needs itself, so that all start quickly."""

import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from pixmill.cli import (
    control,
    doctor,
    evaluate,
    images,
    index,
    local,
    models,
    prune,
    reports,
    run,
    search,
    services,
    train,
)
from pixmill.cli.output import print_error
from pixmill.errors import PixmillError, describe_error
from pixmill_models.runtime.errors import ModelError

app = typer.Typer(
    help="Tags, a search vector and a caption for every image in a bucket.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

PANELS: dict[str, list[Callable[..., None]]] = {
    "On this machine": [run.run, local.up, local.down, local.env],
    "Adding and removing images": [
        images.upload,
        images.scan,
        images.connect,
        images.retry,
        images.reprocess,
        prune.prune,
    ],
    "Search and export": [search.search, index.duplicates, index.export, index.reindex],
    "Reports": [reports.status, reports.show, reports.failures, doctor.doctor],
    "Your own models": [train.train, evaluate.evaluate],
    "Controlling the work": [control.pause, control.resume, control.cancel, control.limit],
    "Services": [services.dispatcher, services.worker, services.web],
}
for panel, commands in PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(models.commands, name="models", rich_help_panel="Your own models")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"pixmill {version('pixmill')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """The options that come before a command."""


def main() -> None:
    # A shell starts a background job with SIGINT ignored, and `kill -INT` would then do nothing.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        app(prog_name="pixmill")
    except (PixmillError, ModelError) as error:
        print_error(str(error))
        sys.exit(1)
    except Exception as error:
        from redis import RedisError

        if not isinstance(error, RedisError | OSError):
            raise
        print_error(describe_error(error))
        sys.exit(1)
