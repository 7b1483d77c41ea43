"""`pixmill run`: processes local images from start to finish, on the local stack."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from pixmill.cli.connection import ANOTHER_RELEASE, Words, local_home, running_stack, set_choices
from pixmill.cli.images import Paths, find
from pixmill.cli.output import AsJson, remark, require_writable
from pixmill.cli.reports import wait_for_index
from pixmill.errors import PixmillError, Unavailable

RECORD_START = b'{"format"'


def run(
    paths: Paths,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.jsonl", help="Write one record a line here.")
    ] = None,
    captions: Annotated[
        bool | None,
        typer.Option(
            "--captions/--no-captions",
            help="Turn captions on for the stack, or leave them out of this run.",
        ),
    ] = None,
    words: Words = None,
    as_json: AsJson = False,
) -> None:
    """Tag and caption local images: start the stack, upload, wait, print, and stop it again."""
    from redis import RedisError

    from pixmill.cli.progress import follow, present
    from pixmill.cli.startup import bring_up, stored_choice_notices, wait_for_worker
    from pixmill.local import stack
    from pixmill.local.locks import holding
    from pixmill.stages import Stage

    set_choices(captions=captions or None, words=words)
    home = local_home()
    if out:
        require_writable(out, option="--out", holding="records", start=RECORD_START)
    found = find(paths)
    home.create()
    # SIGTERM ends the run as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with holding(home.runs_lock, shared=True):
            was_up = stack.is_up(home)
            if stack.is_up_in_another_release(home):
                raise PixmillError(ANOTHER_RELEASE)
            app, config = bring_up(home, temporary=True, captions=captions is not False)
            stages = [Stage.ANALYZE] if captions is False else config.models.stages
            if config.intake.paused:
                raise PixmillError(
                    "The stack is paused. Run `pixmill up` and then `pixmill resume`."
                )
            if captions is None and not config.models.captions:
                remark("Captions are off for this stack. --captions turns them on.")
            for choice in stored_choice_notices(config.models):
                remark(choice)
            if not was_up:
                app.ledger.demote_waiting()
            wait_for_worker(home, app.ledger, app.workers, [Stage.ANALYZE])
            keys, unsent = follow(app, found.images, stages, quietly=as_json)
            wait_for_index(app)
            failed = present(app.records, keys, stages, out=out, as_json=as_json)
            if not home.temporary.exists():
                remark(f"The web page is at {running_stack().sign_in_url()}")
    except KeyboardInterrupt:
        remark("Stopping. What is done is kept, and the same command resumes.")
        raise typer.Exit(130) from None
    except (RedisError, Unavailable) as error:
        if not stack.is_stopping(home):
            raise
        raise PixmillError("The stack was stopped. The same command resumes.") from error
    finally:
        stack.down(home, only_if_unused=True)
    raise typer.Exit(1 if failed or unsent or found.problems else 0)
