"""Commands for the local stack."""

import os
import shlex
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from pixmill.cli.connection import Captions, Words, local_home, running_stack, set_choices
from pixmill.cli.output import AsJson, confirm, remark, report
from pixmill.errors import PixmillError

if TYPE_CHECKING:
    from pixmill.local.home import Stack


def up(
    captions: Captions = None,
    words: Words = None,
    repair: Annotated[
        bool,
        typer.Option("--repair", help="First mend a damaged config, or a model that is gone."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Start MinIO, Redis, Prometheus, a dispatcher, a worker and the web page in the background."""
    from pixmill.cli.startup import bring_up, wait_for_worker
    from pixmill.local import stack

    set_choices(captions=captions, words=words)
    home = local_home()
    was_up, outside = stack.is_up(home), os.environ.get("PIXMILL_REDIS_URL")
    if stack.is_up_in_another_release(home):
        remark("Another release of Pixmill started the stack. Restarting it, with all its data.")
        was_up = False
    app, config = bring_up(home, temporary=False, may_repair=repair)
    try:
        wait_for_worker(home, app.ledger, app.workers, config.models.stages)
    except BaseException:
        if not was_up:
            stack.down(home)
        raise
    running = running_stack()
    if outside and outside != running.variables()["PIXMILL_REDIS_URL"]:
        remark('PIXMILL_REDIS_URL names another Pixmill. For this one: eval "$(pixmill env)"')
    if os.environ.get("PIXMILL_WEB_HOST"):
        remark("The stack's web page stays on loopback. `pixmill web` serves it at your address.")
    if was_up:
        remark("Settings for the worker and the page take effect after `pixmill down` and `up`.")
    headline = (
        f"Pixmill is {'already ' if was_up else ''}up, with its data and logs in {home.path}."
    )
    details, lines = _addresses(running)
    is_on = config.models.captions
    report(
        {"home": str(home.path), **details, "captions": is_on},
        headline,
        *lines,
        f"  captions    {'on' if is_on else 'off (`pixmill up --captions` turns them on)'}",
        as_json=as_json,
    )


def _addresses(stack: "Stack") -> tuple[dict[str, str | None], list[str]]:
    """For a program, and for a person."""
    variables = stack.variables()
    storage, bucket = variables["AWS_ENDPOINT_URL"], variables["PIXMILL_IMAGE_BUCKET"]
    optional = {
        service: f"http://{stack.address(service)}" if service in stack.ports else None
        for service in ("prometheus", "grafana")
    }
    page = {"web": variables["PIXMILL_WEB_URL"], "sign_in": stack.sign_in_url()}
    return {**page, "storage": storage, **optional}, [
        f"  web page    {stack.sign_in_url()}",
        f"  storage     {storage}, bucket '{bucket}' (`pixmill env` has the keys)",
        *(f"  {service:10}  {url}" for service, url in optional.items() if url),
    ]


def down(
    wipe: Annotated[
        bool, typer.Option("--wipe", help="Also delete its images, records and trained models.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Wipe without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """Stop the local stack."""
    from pixmill.local import stack
    from pixmill_models.runtime.cache import cache_folder

    home = local_home()
    if not wipe or not home.contents():
        stopped = stack.down(home)
        line = "Pixmill is down." if stopped else "Pixmill was not running."
        return report({"stopped": stopped, "freed_bytes": 0}, line, as_json=as_json)

    size = home.size()
    remark(f"This deletes the images, records, models and logs in {home.path}: {decimal(size)}.")
    if not yes and not confirm("Delete them?"):
        raise PixmillError("Nothing was deleted. Answer y, or add --yes.")
    stopped = stack.down(home)
    stack.wipe(home)
    return report(
        {"stopped": stopped, "freed_bytes": size},
        f"Freed {decimal(size)}. Downloads stay in {cache_folder()} and in Hugging Face's cache.",
        as_json=as_json,
    )


def env(as_json: AsJson = False) -> None:
    """Print the local stack's addresses and keys, for `eval "$(pixmill env)"`."""
    from pixmill.local.home import CONFLICTING

    variables = running_stack(of_any_release=True).variables()
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    lines += [f"unset {name}" for name in CONFLICTING if name in os.environ]
    report(variables, *lines, as_json=as_json)
