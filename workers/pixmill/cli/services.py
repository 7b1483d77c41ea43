"""The deployable processes."""

from typing import Annotated

import typer

from pixmill.cli.connection import Captions, Words, choose, open_mill
from pixmill.errors import PixmillError
from pixmill.stages import Stage


def dispatcher(captions: Captions = None, words: Words = None) -> None:
    """Read bucket events, list the bucket now and then, and call workers to batches."""
    from pixmill.dispatcher import run_dispatcher
    from pixmill.loops import start_logging

    choose(captions=captions, words=words)
    start_logging()
    run_dispatcher(open_mill())


def worker(
    queues: Annotated[
        str, typer.Option("--queues", "-Q", help="The queues to serve, joined by commas.")
    ] = ",".join(Stage),
) -> None:
    """Take batches, run the models, and write records."""
    from pixmill.loops import start_logging
    from pixmill.worker.main import run_worker

    names = {name.strip().lower() for name in queues.split(",")}
    if unknown := names - set(Stage):
        raise PixmillError(f"There is no queue '{min(unknown)}'. Choose from {', '.join(Stage)}.")
    start_logging()
    run_worker(open_mill(), [stage for stage in Stage if stage in names])
