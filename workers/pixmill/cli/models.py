"""`pixmill models`: listing, preparing and switching models."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from pixmill.cli import labels as shared
from pixmill.cli.connection import Captions, is_connected, open_app
from pixmill.cli.output import AsJson, count, remark, report

if TYPE_CHECKING:
    from pixmill.results.config import Models
    from pixmill.training.catalog import Listed
    from pixmill_models.training.cards import Card

commands = typer.Typer(help="List the models, and switch the workers to one.", no_args_is_help=True)

HEADLINES = ("f1", "cmd", "map", "bleu_4", "cider")


@commands.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the default models, trained ones and those that packages add. A * marks those in use."""
    from pixmill.training.catalog import list_models

    app = open_app()
    listed = list(list_models(app.model_store, app.stored_config().models, remark=remark))
    width = max(len(one.name) for one in listed)
    lines = [
        f"{'*' if one.in_use else ' '} {one.name:{width}}  {one.role:9}  {one.method:10}  "
        + (f"{one.card.created[:10]}  {_scores(one.card)}" if one.card else "")
        for one in listed
    ]
    report([_described(one) for one in listed], *map(str.rstrip, lines), as_json=as_json)


@commands.command()
def use(
    name: Annotated[
        str,
        typer.Argument(
            help="A name from `pixmill models list`, or 'default' for all the defaults."
        ),
    ],
    captions: Captions = None,
    as_json: AsJson = False,
) -> None:
    """Switch every worker to a model, and recompute only the results that it affects."""
    from pixmill.training import catalog
    from pixmill_models.runtime.names import Role

    app = open_app()
    models = app.stored_config().models
    replaced: list[Models] = []
    after = catalog.use(
        app.model_store, app.configure, models, name, captions=captions, on_replace=replaced.append
    )
    before = replaced[-1] if replaced else after
    was, now = (
        {role: one.chosen[role].name if role in one.chosen else f"default-{role}" for role in Role}
        for one in (before, after)
    )
    for role, old in before.chosen.items():
        if old.revision and old.name == now[role] and old != after.chosen[role]:
            was[role] = f"{old.name}@{old.revision[:12]}"
    lines = [
        f"The {role} is now {now[role]}."
        + (f" `pixmill models use {was[role]}` goes back." if was[role] != now[role] else "")
        for role in Role
        if before.chosen.get(role) != after.chosen.get(role)
    ]
    if before.captions != after.captions:
        lines.append(f"Captions are now {'on' if after.captions else 'off'}.")
    if now[Role.CAPTIONER] == name and not after.captions:
        remark(f"Captions are off. `pixmill models use {name} --captions` turns them on.")
    follow = ["`pixmill status --wait` follows the work."] if lines else ["Nothing has changed."]
    details = now | {"captions": after.captions, "changed": before != after}
    report(details, *lines, *follow, as_json=as_json)


@commands.command()
def prepare(as_json: AsJson = False) -> None:
    """Download and build the models here, so that a worker starts at once and needs no internet."""
    from pixmill.cli import startup
    from pixmill.results.config import default_models, models_with_settings
    from pixmill.settings import read_settings
    from pixmill.training.catalog import load_choice
    from pixmill_models.captioner import load_captioner

    settings = read_settings()
    app = open_app() if is_connected() else None
    stored = app.stored_config().models if app else default_models()
    models, device = models_with_settings(stored, settings), startup.local_device(settings)
    startup.prepare(models, models.stages, settings, device)
    checkpoints = models.checkpoints(models.stages)
    if models.captioner in checkpoints:
        load_captioner(
            models.captioner,
            prompt=models.caption_prompt,
            openings=models.caption_openings,
            device=device,
            precision=settings.precision,
        )
    for choice in models.chosen.values():
        load_choice(app.model_store if app else None, choice, device)
    names = [one.name for one in checkpoints] + [one.model for one in models.chosen.values()]
    report({"models": names, "device": device}, *(f"{n} is ready." for n in names), as_json=as_json)


@commands.command()
def add_words(
    model: Annotated[str, typer.Argument(help="A trained gan-w.")],
    labels: shared.Labels,
    name: shared.Name,
    overwrite: shared.Overwrite = False,
    image_column: shared.ImageColumn = None,
    columns: shared.Columns = None,
    skip_missing: shared.SkipMissing = False,
    as_json: AsJson = False,
) -> None:
    """Make a copy of a gan-w that also has the new labels of LABELS. No network is trained."""
    from pixmill.training import trainer
    from pixmill.training.catalog import require_free_name
    from pixmill_models.runtime.names import Role

    file = shared.read(labels, Role.TAGGER, image_column, columns)
    app = open_app()
    require_free_name(app.model_store, name, overwrite=overwrite)
    with shared.working(skip_missing=skip_missing) as context:
        card = trainer.add_words(app, model, file, name=name, overwrite=overwrite, context=context)
    added = count(len(card.details["added"][-1]["words"]), "word")
    line = f"Stored {card.model}, with {added} more. `pixmill models use {name}` serves it."
    report(card.model_dump(mode="json"), line, as_json=as_json)


def report_new_model(card: "Card", *, as_json: bool) -> None:
    report(
        card.model_dump(mode="json"),
        f"Stored {card.model}. On held-out images: {_scores(card)}.",
        f"`pixmill evaluate` scores it on others, and `pixmill models use {card.name}` serves it.",
        as_json=as_json,
    )


def _scores(card: "Card") -> str:
    return ", ".join(f"{key} {card.scores[key]:.3f}" for key in HEADLINES if key in card.scores)


def _described(one: "Listed") -> dict[str, Any]:
    card = one.card.model_dump(mode="json") | {"model": one.card.model} if one.card else {}
    return card | {"name": one.name, "role": one.role, "method": one.method, "in_use": one.in_use}
