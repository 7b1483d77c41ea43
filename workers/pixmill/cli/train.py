"""`pixmill train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pixmill.cli import labels as shared
from pixmill.cli.connection import open_app
from pixmill.cli.models import report_new_model
from pixmill.cli.output import AsJson, count, remark
from pixmill.errors import PixmillError
from pixmill_models.methods import METHODS, method_named
from pixmill_models.runtime.names import Role

MAX_RECORDS = 100_000


def _option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Methods", show_default=False)


def train(
    method: Annotated[
        str,
        typer.Argument(help=f"One of {', '.join(METHODS)}. Start with tagger."),
    ],
    name: shared.Name,
    labels: Annotated[Path | None, typer.Argument(help=shared.LABELS_HELP)] = None,
    overwrite: shared.Overwrite = False,
    image_column: shared.ImageColumn = None,
    columns: shared.Columns = None,
    skip_missing: shared.SkipMissing = False,
    seed: Annotated[int, typer.Option(help="For the split, the first weights and the order.")] = 0,
    epochs: Annotated[int | None, _option("The maximum; training may stop earlier.")] = None,
    batch_norm: Annotated[bool | None, _option("cnn-thop: on by default.")] = None,
    condition: Annotated[str | None, _option("gan-w: vector (default) or inception.")] = None,
    variant: Annotated[str | None, _option("vgg-na: vgg-na (default), vgg-n or vgg-16.")] = None,
    size: Annotated[int | None, _option("vgg-na: the input's side in pixels.")] = None,
    frozen_blocks: Annotated[int | None, _option("vgg-na: how many of the 5 stay fixed.")] = None,
    from_records: Annotated[
        bool,
        _option("cnn-lstm: learn from the records' captions, with no LABELS.", "--from-records"),
    ] = False,
    prefix: Annotated[str, _option("With --from-records: only keys that start with this.")] = "",
    as_json: AsJson = False,
) -> None:
    """Train a model on your own labels. After an interruption, the same command resumes."""
    from pixmill.cli.startup import download
    from pixmill.ingest.intake import key_or_prefix
    from pixmill.training.catalog import require_free_name
    from pixmill.training.examples import captioned_records

    chosen = method_named(method)
    if from_records and (labels or chosen.role is not Role.CAPTIONER):
        raise PixmillError("--from-records is for cnn-lstm, in place of LABELS.")
    if not from_records and not labels:
        raise PixmillError(
            "Give LABELS, a file or a folder. Only cnn-lstm can take --from-records."
        )
    if prefix and not from_records:
        raise PixmillError("--prefix goes with --from-records.")
    file = shared.read(labels, chosen.role, image_column, columns) if labels else None
    app = open_app()
    require_free_name(app.model_store, name, overwrite=overwrite)
    given = {
        "seed": seed,
        "epochs": epochs,
        "batch_norm": batch_norm,
        "condition": condition and condition.lower(),
        "variant": variant and variant.lower(),
        "size": size,
        "frozen_blocks": frozen_blocks,
    }
    options = chosen.options({key: value for key, value in given.items() if value is not None})
    backbone = app.stored_config().models.backbone
    download(chosen.checkpoints(options, backbone))

    from pixmill.training import trainer

    with shared.working(skip_missing=skip_missing) as context:
        if file:
            images = trainer.labelled_images(app, file, context)
        else:
            prefix = key_or_prefix(prefix, app.settings.image_bucket)
            images = captioned_records(app, prefix, most=MAX_RECORDS, seed=seed, context=context)
        remark(f"Training {chosen.name} on {count(len(images), 'image')}, on {context.device}.")
        card = trainer.train(
            app.model_store,
            backbone,
            chosen,
            images,
            options,
            name=name,
            overwrite=overwrite,
            context=context,
        )
    report_new_model(card, as_json=as_json)
