"""Which Pixmill a command talks to: the one that the settings name, or else the local stack."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from pixmill.errors import PixmillError

if TYPE_CHECKING:
    from pixmill.app import App
    from pixmill.local.home import Home, Stack

ANOTHER_RELEASE = (
    "Another release of Pixmill started the local stack. `pixmill up` restarts it in this one, "
    "with all its data."
)

Captions = Annotated[
    bool | None,
    typer.Option("--captions/--no-captions", help="Turn captions on or off. The choice is kept."),
]
Words = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="Tag with these words, one a line, or with 'builtin'. The choice is kept.",
    ),
]


def set_choices(*, captions: bool | None, words: str | None) -> None:
    """Apply the command's options as the settings of the same names."""
    if captions is not None:
        os.environ["PIXMILL_CAPTIONS"] = str(captions)
    if words is not None:
        os.environ["PIXMILL_WORDS"] = words


def limit_blas_threads() -> None:
    """Call before importing numpy. Beside a busy worker, spinning threads slow a query tenfold."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def local_home() -> "Home":
    from pixmill.local.home import Home
    from pixmill.settings import read_home

    return Home(read_home())


def running_stack(*, of_any_release: bool = False) -> "Stack":
    from pixmill.local.locks import is_held

    home = local_home()
    stack = home.read()
    if not stack or not is_held(home.supervisor_lock):
        raise PixmillError(
            f"The local stack in {home.path} is not running. Start it with `pixmill up`, "
            "or set PIXMILL_REDIS_URL to use another."
        )
    if not (stack.is_this_release or of_any_release):
        raise PixmillError(ANOTHER_RELEASE)
    return stack


def is_connected() -> bool:
    """Whether the settings name a Pixmill, or the local stack is up."""
    from pixmill.local.stack import is_up
    from pixmill.settings import read_settings

    return bool(read_settings().redis_url) or is_up(local_home())


def unchecked_app() -> "App":
    from pixmill.app import App
    from pixmill.settings import read_settings

    if not read_settings().redis_url:
        running_stack().enter()
    return App(read_settings())


def open_app(*, ledger_only: bool = False) -> "App":
    app = unchecked_app()
    app.check(ledger_only=ledger_only)
    return app
