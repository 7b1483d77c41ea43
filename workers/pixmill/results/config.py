"""The fleet's configuration: the models, and which images to work on.

It is kept in the results bucket, so that it outlives Redis and no upgrade changes it. The ledger
holds a copy for the workers.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from pydantic import Field

from pixmill.errors import PixmillError
from pixmill.results.records import Part
from pixmill.settings import Settings
from pixmill.stages import Stage
from pixmill_models.checkpoints import BACKBONES, CAPTIONERS, SIGLIP2, SMOLVLM, Checkpoint, pin
from pixmill_models.runtime.errors import ModelError
from pixmill_models.runtime.names import Role, captioner_name, require_backbone
from pixmill_models.text import prompts
from pixmill_models.text.words import RECIPE, are_same_words, builtin_words, read_words

FORMAT = 1
BUILTIN = "builtin"
DEFAULT = "default"


class Choice(Part):
    """A trained model, or one that a package adds, in place of a default."""

    # What `pixmill models use` takes.
    name: str
    # The model name that is written in its results.
    model: str
    # A trained model's weights. None for a package's model.
    revision: str | None = None
    # The backbone whose vectors it takes. None if it takes pixels.
    backbone: str | None = None


class Models(Part):
    backbone: Checkpoint
    words: list[str]
    # The sentence that each word is put in for the text tower.
    word_prompt: str
    # How the words become tags. A config that names none has the first.
    word_recipe: int = 1
    captioner: Checkpoint
    caption_prompt: str
    # A caption starts with one of these words. With none, the model starts as it likes.
    caption_openings: tuple[str, ...] = ()
    captions: bool
    # A tagger takes the place of `words`, a captioner that of `captioner`, and an embedder adds
    # a second vector.
    chosen: dict[Role, Choice] = Field(default_factory=dict)
    # During a change of backbone: the old one, which serves searches until the new one is complete.
    outgoing: Checkpoint | None = None

    @property
    def models_digest(self) -> str:
        """Identifies this set of models. The ledger uses it to find stale images."""
        # Without defaults, so that a field which a later release adds changes no digest.
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:8]

    @property
    def stages(self) -> list[Stage]:
        return list(Stage) if self.captions else [Stage.ANALYZE]

    @property
    def embedders(self) -> list[str]:
        """The models whose vectors a record may hold, in the order that it holds them."""
        choice, outgoing = self.chosen.get(Role.EMBEDDER), self.outgoing
        names = (self.backbone.name, choice and choice.model, outgoing and outgoing.name)
        return [name for name in names if name]

    @property
    def search_backbone(self) -> Checkpoint:
        """The backbone that answers searches."""
        return self.outgoing or self.backbone

    @property
    def caption_model(self) -> str:
        if choice := self.chosen.get(Role.CAPTIONER):
            return choice.model
        return captioner_name(self.captioner, self.caption_prompt, self.caption_openings)

    def checkpoints(self, stages: Sequence[Stage]) -> list[Checkpoint]:
        """The checkpoints that a worker for `stages` needs."""
        needs_captioner = Stage.CAPTION in stages and Role.CAPTIONER not in self.chosen
        return [self.backbone, self.captioner] if needs_captioner else [self.backbone]

    def replaceable(self, stage: Stage) -> list[str]:
        """The models of `stage` that `models use` can take out of use."""
        if stage is Stage.CAPTION:
            return [self.caption_model]
        return [one.model for role, one in self.chosen.items() if role is not Role.CAPTIONER]

    def with_choices(self, choices: Mapping[Role, Choice | None]) -> "Models":
        """Apply `choices`, where None means the default. Refuses a model for another backbone."""
        merged = {**self.chosen, **choices}
        chosen = {role: choice for role in Role if (choice := merged.get(role))}
        for choice in chosen.values():
            require_backbone(choice.name, made_for=choice.backbone, in_use=self.backbone.name)
        names = [self.backbone.name, *(choice.model for choice in chosen.values())]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ModelError(f"Two models in use cannot both name their results '{twice[0]}'.")
        # Choosing the default tagger, or other words, takes this release's recipe.
        is_default = Role.TAGGER in choices and choices[Role.TAGGER] is None
        recipe = RECIPE if is_default else self.word_recipe
        return self.model_copy(update={"chosen": chosen, "word_recipe": recipe})


class Scope(Part):
    # Key prefixes. With no `include`, every key is included.
    include: list[str] = Field(default_factory=list)
    exclude: list[str] = Field(default_factory=list)

    def covers(self, key: str) -> bool:
        included = not self.include or key.startswith(tuple(self.include))
        return included and not key.startswith(tuple(self.exclude))


class Intake(Scope):
    """Which images to process, and how fast. Keys that it does not cover are never touched."""

    # Images written from this time on are processed without a `scan`. It is the time of the first
    # start or of the last cancel, in seconds since the epoch by the storage's clock.
    since: float
    # Where a `scan` has admitted older images. Widening `include` later does not widen these.
    scanned: list[Scope] = Field(default_factory=list)
    paused: bool = False
    # Images a second, for each stage.
    rate: float | None = None

    def wants(self, key: str, modified: float) -> bool:
        """Whether a covered image should be processed now, or waits for a `scan`."""
        return modified >= self.since or any(scope.covers(key) for scope in self.scanned)

    def scanned_with(self, prefix: str) -> list[Scope]:
        """What `scanned` is after a scan of `prefix`."""
        alike = [scope for scope in self.scanned if scope.exclude == self.exclude]
        roots = [*self.prefixes_under(prefix), *(root for one in alike for root in one.include)]
        latest = [Scope(include=outermost(roots), exclude=self.exclude)] if roots else []
        return [scope for scope in self.scanned if scope not in alike] + latest

    def prefixes_under(self, prefix: str) -> list[str]:
        """The fewest prefixes to list to see every included key that starts with `prefix`."""
        roots = outermost(self.include or [""])
        if prefix.startswith(tuple(roots)):
            return [prefix]
        return [root for root in roots if root.startswith(prefix)]


class Config(Part):
    format: int = FORMAT
    # Grows with every change, so that an old copy never replaces a newer one.
    revision: int = 0
    models: Models
    intake: Intake

    def with_models(self, **changes: Any) -> "Config":
        return self.model_copy(update={"models": self.models.model_copy(update=changes)})

    def with_intake(self, **changes: Any) -> "Config":
        return self.model_copy(update={"intake": self.intake.model_copy(update=changes)})


class Configure(Protocol):
    """`App.configure`: applies `edit` to the stored config, and returns the result."""

    def __call__(self, edit: Callable[[Config], Config] = ...) -> Config: ...


def outermost(prefixes: list[str]) -> list[str]:
    """Drop each prefix that starts with another of them."""
    unique = sorted(set(prefixes))
    return [one for one in unique if not any(one != p and one.startswith(p) for p in unique)]


def default_models() -> Models:
    return Models(
        backbone=SIGLIP2,
        words=builtin_words(),
        word_prompt=prompts.WORD,
        word_recipe=RECIPE,
        captioner=SMOLVLM,
        caption_prompt=prompts.CAPTION,
        caption_openings=prompts.OPENINGS,
        captions=True,
    )


def models_with_settings(stored: Models, settings: Settings) -> Models:
    """`stored`, with each model that `settings` names in its place."""
    changes: dict[str, Any] = {}
    if settings.backbone:
        new = changes["backbone"] = pin(settings.backbone, BACKBONES, in_use=stored.backbone)
        old = stored.search_backbone
        # A folder whose weights were replaced can no longer encode a query for the old vectors.
        is_gone = old.is_folder and old.source == new.source
        changes["outgoing"] = None if is_gone or old.name == new.name else old
    if settings.captioner:
        changes |= _captioner_changes(stored, settings.captioner)
    if settings.words:
        is_builtin = settings.words == BUILTIN
        words = builtin_words() if is_builtin else read_words(Path(settings.words))
        if not are_same_words(words, stored.words, stored.word_recipe):
            changes["words"] = words
    if settings.captions is not None:
        changes["captions"] = settings.captions
    models = stored.model_copy(update=changes)

    # Only a changed setting undoes a `models use`: a dispatcher may restart with its old ones.
    ended: dict[Role, Choice | None] = {}
    if models.words != stored.words:
        ended[Role.TAGGER] = None
    if models.captioner != stored.captioner:
        ended[Role.CAPTIONER] = None
    try:
        return models.with_choices(ended)
    except ModelError as error:
        raise PixmillError(
            f"{str(error).partition('. ')[0]}. `pixmill models use default` stops using it."
        ) from error


def _captioner_changes(stored: Models, name: str) -> dict[str, Any]:
    """Other weights come with their own prompt. Those in use keep theirs, but for `default`."""
    if name == DEFAULT:
        captioner, prompt = SMOLVLM, prompts.CAPTION
    else:
        captioner = pin(name, CAPTIONERS, in_use=stored.captioner)
        if captioner.name == stored.captioner.name:
            return {"captioner": captioner}
        prompt = prompts.caption_prompt(captioner)
    return {"captioner": captioner, "caption_prompt": prompt, "caption_openings": prompts.OPENINGS}


def with_settings(stored: Config, settings: Settings) -> Config:
    """`stored`, overridden by `settings`. Anything that they leave unset is kept."""
    prefixes = settings.model_dump(include={"include", "exclude"}, exclude_none=True)
    models = models_with_settings(stored.models, settings)
    return stored.model_copy(update={"models": models}).with_intake(**prefixes)


def new_config(settings: Settings, *, since: float) -> Config:
    config = with_settings(Config(models=default_models(), intake=Intake(since=since)), settings)
    return config.with_models(outgoing=None)
