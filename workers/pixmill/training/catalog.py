"""The models that a user can name: the defaults, trained ones, and those that packages add."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pixmill.errors import PixmillError
from pixmill.results.config import Choice, Config, Configure, Models
from pixmill.results.model_store import ModelStore
from pixmill.results.parts import BY_ROLE
from pixmill_models.methods import method_named
from pixmill_models.networks.siglip import vector_width
from pixmill_models.roles import Input, Model, Tagger
from pixmill_models.runtime.devices import Device
from pixmill_models.runtime.errors import ModelError
from pixmill_models.runtime.names import Role
from pixmill_models.runtime.plugins import load_plugin, plugins
from pixmill_models.tagger import WordTagger
from pixmill_models.training.cards import NAME, Card

DEFAULTS = {"default": list(Role)} | {f"default-{role}": [role] for role in Role}


@dataclass(frozen=True, kw_only=True)
class Listed:
    name: str
    role: Role
    # "default", "package", or the method that trained it.
    method: str
    in_use: bool
    card: Card | None = None


def list_models(
    model_store: ModelStore, models: Models, *, remark: Callable[[str], None]
) -> Iterator[Listed]:
    chosen = models.chosen
    for role in Role:
        yield Listed(name=f"default-{role}", role=role, method="default", in_use=role not in chosen)
    for name in model_store.names():
        try:
            card = model_store.card(name)
        except ModelError as error:
            remark(str(error))
            continue
        if card:
            choice = chosen.get(card.role)
            is_named = choice is not None and choice.name == name
            if is_named and choice != choice_of(card):
                remark(
                    f"An earlier '{name}' is in use. `pixmill models use {name}` takes this one."
                )
            in_use = choice == choice_of(card)
            yield Listed(name=name, role=card.role, method=card.method, in_use=in_use, card=card)
    for name, (role, _) in plugins().items():
        in_use = role in chosen and chosen[role].name == name and not chosen[role].revision
        yield Listed(name=name, role=role, method="package", in_use=in_use)


def require_free_name(model_store: ModelStore, name: str, *, overwrite: bool) -> None:
    if not NAME.fullmatch(name):
        raise PixmillError(
            f"'{name}' cannot be a model's name. Use up to 64 of A-Z, a-z, 0-9, '.', '_' and '-', "
            "starting with a letter or digit."
        )
    if name.lower() in DEFAULTS or name in plugins():
        raise PixmillError(f"'{name}' names a default model or a package's. Choose another.")
    if not overwrite and model_store.card(name):
        raise PixmillError(f"There is a model '{name}'. Choose another --name, or add --overwrite.")


def choice_of(card: Card) -> Choice:
    return Choice(name=card.name, model=card.model, revision=card.revision, backbone=card.backbone)


def find_choice(model_store: ModelStore | None, name: str, models: Models) -> tuple[Role, Choice]:
    """Resolve `name` to the current version of a trained model or of a package's model."""
    if model_store and (card := model_store.card(name)):
        if card.name != name.partition("@")[0]:
            raise PixmillError(f"The card stored as '{name}' is that of '{card.name}'.")
        return card.role, choice_of(card)
    if name not in plugins():
        raise PixmillError(f"There is no model '{name}'. `pixmill models list` shows them all.")
    model = load_plugin(name, "cpu")
    backbone = None if model.square else getattr(model, "backbone", models.backbone.name)
    return plugins()[name][0], Choice(name=name, model=model.name, backbone=backbone)


def use(
    model_store: ModelStore,
    configure: Configure,
    before: Models,
    name: str,
    *,
    captions: bool | None,
    on_replace: Callable[[Models], None] = lambda _: None,
) -> Models:
    """Switch the fleet to the model `name`. Returns the models that it then uses.

    Another command may change `before` meanwhile. `on_replace` is told what each attempt replaces.
    """
    choices: dict[Role, Choice | None] = dict.fromkeys(DEFAULTS.get(name.lower(), []))
    if not choices:
        role, choice = find_choice(model_store, name, before)
        choices = {role: choice}
        before.with_choices(choices)
        _smoke_test(load_choice(model_store, choice, "cpu"), role, before)
    switched = {} if captions is None else {"captions": captions}

    def edit(config: Config) -> Config:
        models = config.models.with_choices(choices).model_copy(update=switched)
        if models != config.models:
            on_replace(config.models)
        return config.model_copy(update={"models": models})

    return configure(edit).models


def blank_input(model: Model, models: Models) -> Input:
    width = vector_width(models.backbone)
    return model.square.blank() if model.square else np.full(width, width**-0.5, np.float32)


def _smoke_test(model: Any, role: Role, models: Models) -> None:
    """Refuse a model that cannot run, before it can stop every worker."""
    try:
        (_,) = BY_ROLE[role](model, [blank_input(model, models)])
    except Exception as error:
        raise ModelError(f"{model.name} fails on a blank input: {error!r}") from error


def load_choice(model_store: ModelStore | None, choice: Choice, device: Device) -> Any:
    if model_store and choice.revision:
        trained = model_store.load(choice.name, choice.revision)
        return method_named(trained.card.method).load(trained, device)
    model = load_plugin(choice.name, device)
    if model.name != choice.model:
        raise ModelError(
            f"The fleet uses {choice.model}, and the package installed here has {model.name}. "
            f"Install that version, or run `pixmill models use {choice.name}` again."
        )
    return model


def load_tagger(model_store: ModelStore, models: Models, device: Device) -> Tagger:
    if choice := models.chosen.get(Role.TAGGER):
        tagger: Tagger = load_choice(model_store, choice, device)
        return tagger
    return WordTagger(
        models.words,
        backbone=models.backbone,
        prompt=models.word_prompt,
        recipe=models.word_recipe,
        device=device,
    )
