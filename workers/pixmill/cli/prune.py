"""The command that confirms deletions."""

from typing import Annotated

import typer

from pixmill.cli.connection import open_app
from pixmill.cli.output import AsJson, confirm, count, remark, report
from pixmill.cli.reports import Prefix
from pixmill.errors import PixmillError


def prune(
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    excluded: Annotated[
        bool, typer.Option("--excluded", help="Delete the records of excluded keys instead.")
    ] = False,
    prefix: Prefix = "",
    as_json: AsJson = False,
) -> None:
    """Delete the records of missing images, which are kept in case the images come back."""
    from pixmill.ingest import pruning
    from pixmill.ingest.intake import key_or_prefix

    app = open_app()
    prefix = key_or_prefix(prefix, app.settings.image_bucket)
    if excluded:
        keys = list(pruning.excluded_keys(app.records, app.configure().intake, prefix))
    else:
        keys = pruning.missing_keys(app.ledger, prefix)
    what = f"the records of {count(len(keys), 'excluded image' if excluded else 'missing image')}"
    if keys and not yes:
        remark(f"This deletes {what}, such as {keys[0]}.")
        if not confirm("Delete them?"):
            raise PixmillError("Nothing was deleted.")
    if excluded:
        pruning.prune_excluded(app.records, keys)
    else:
        pruning.prune_missing(app.ledger, keys)
    line = f"Deleted {what}." if excluded else f"Deleting {what}. `pixmill status --wait` waits."
    report({"images": len(keys)}, line if keys else "Nothing to prune.", as_json=as_json)
