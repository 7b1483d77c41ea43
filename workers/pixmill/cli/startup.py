"""What `up` and `run` download and build before they start, with progress messages."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from rich.filesize import decimal

from pixmill.app import App
from pixmill.cli.output import count, pace, progress, remark
from pixmill.errors import PixmillError
from pixmill.local import repair, stack
from pixmill.local.home import Home
from pixmill.local.programs import OPTIONAL, find_program, missing_programs, program
from pixmill.results.config import (
    Config,
    Models,
    default_models,
    models_with_settings,
    with_settings,
)
from pixmill.settings import Settings, read_settings
from pixmill.stages import Stage
from pixmill.state.ledger import Ledger
from pixmill.state.worker_registry import WorkerRegistry
from pixmill.worker.layout import usable_gpus
from pixmill_models.checkpoints import DOWNLOAD_BYTES, Checkpoint
from pixmill_models.runtime.cache import cache_folder
from pixmill_models.runtime.devices import Device
from pixmill_models.runtime.names import Role


def bring_up(
    home: Home, *, temporary: bool, captions: bool = True, may_repair: bool = False
) -> tuple[App, Config]:
    """Start the stack with the models that the settings choose. A worker may still be loading."""
    settings = read_settings()
    # A bad setting is refused before anything is downloaded or started.
    device = local_device(settings)
    models_with_settings(default_models(), settings)
    _install_servers()
    with stack.starting(home, temporary=temporary, captions=captions) as app:
        _print_notices(home)
        if may_repair:
            _repair(home, app, settings)
        repair.require_config(home, app)
        models = with_settings(app.stored_config(), settings).models
        repair.require_models(app.model_store, models)
        prepare(models, models.stages if captions else [Stage.ANALYZE], settings, device)
        config = app.configure(lambda stored: with_settings(stored, settings))
    return app, config


def _repair(home: Home, app: App, settings: Settings) -> None:
    for line in repair.repair_config(home, app):
        remark(line)
    models = with_settings(app.stored_config(), settings).models
    for line in repair.repair_models(home, app, models):
        remark(line)


def local_device(settings: Settings) -> Device:
    return "cuda" if usable_gpus(settings) else "cpu"


def stored_choice_notices(models: Models) -> Iterator[str]:
    """Reminders of the models and words that an earlier command chose."""
    settings, defaults = read_settings(), default_models()
    for role, choice in models.chosen.items():
        yield f"Using the {role} '{choice.name}'. `pixmill models use default-{role}` goes back."
    if Role.TAGGER not in models.chosen and models.word_recipe < defaults.word_recipe:
        yield (
            "Tagging as an earlier release did. `--words builtin`, or `pixmill models use "
            "default-tagger` for your own words, gives better tags and reads no image."
        )
    elif Role.TAGGER not in models.chosen and not settings.words and models.words != defaults.words:
        yield "Tagging with the word list chosen earlier. `--words builtin` goes back."
    if not settings.backbone and models.backbone != defaults.backbone:
        source = models.backbone.source
        yield f"Using the backbone chosen earlier, {source}. PIXMILL_BACKBONE chooses another."
    is_built_in = models.captions and Role.CAPTIONER not in models.chosen
    if is_built_in and not settings.captioner and models.caption_model != defaults.caption_model:
        yield (
            f"Using this fleet's captioner, {models.captioner.source}. PIXMILL_CAPTIONER=default "
            "takes the default one, and captions every image again."
        )


def wait_for_worker(
    home: Home, ledger: Ledger, workers: WorkerRegistry, stages: Sequence[Stage]
) -> None:
    with progress() as bars:
        bars.add_task("Loading the models", total=None, note="")
        stack.wait_until_ready(home, ledger, workers, stages)
    _print_notices(home)


def _print_notices(home: Home) -> None:
    """Say what the supervisor has recovered from, once."""
    with suppress(FileNotFoundError):
        for line in home.notices.read_text().splitlines():
            remark(line)
        home.notices.unlink()


def _install_servers() -> None:
    if missing := missing_programs():
        size = decimal(sum(missing.values()), precision=0)
        remark(f"Downloading {', '.join(missing)} (about {size}) to {cache_folder()}.")
    for name in missing:
        try:
            program(name)
        except PixmillError as error:
            if name not in OPTIONAL:
                raise
            remark(str(error))
    if not find_program("prometheus"):
        remark("Running without Prometheus, so there are no graphs or alerts. All else works.")


def download(checkpoints: Sequence[Checkpoint]) -> None:
    missing = [checkpoint for checkpoint in checkpoints if not checkpoint.is_downloaded()]
    for checkpoint in missing:
        size = DOWNLOAD_BYTES.get(checkpoint)
        remark(
            f"Downloading {checkpoint.source} ({decimal(size) if size else 'size unknown'}), once."
        )
    for checkpoint in missing:
        checkpoint.folder(show_progress=sys.stderr.isatty())


def prepare(models: Models, stages: Sequence[Stage], settings: Settings, device: Device) -> None:
    """Download and build all that a worker would, except the captioner's int8 networks."""
    from pixmill_models.networks.siglip.int8 import int8_file, int8_path, weight_bits
    from pixmill_models.text.pages import PageDetector

    download(models.checkpoints(stages))

    if device == "cpu" and settings.precision == "auto":
        if not int8_path(models.backbone, weight_bits()).exists():
            remark("Building the int8 network for this CPU, once.")
        int8_file(models.backbone, weight_bits())

    if Role.TAGGER not in models.chosen:
        _encode_words(models, device)
    if Stage.CAPTION in stages and Role.CAPTIONER not in models.chosen:
        PageDetector(models.backbone, device)


def _encode_words(models: Models, device: Device) -> None:
    from pixmill_models.tagger import WordTagger

    with progress() as bars:
        bar = bars.add_task("Words", note="", visible=False)
        started = time.monotonic()

        def advance(done: int, total: int) -> None:
            if not done:
                remark(f"Encoding {count(total, 'word')}, once.")
            note = pace(done / (time.monotonic() - started), total - done)
            bars.update(bar, completed=done, total=total, note=note, visible=True)

        WordTagger(
            models.words,
            backbone=models.backbone,
            prompt=models.word_prompt,
            recipe=models.word_recipe,
            device=device,
            progress=advance,
        )
