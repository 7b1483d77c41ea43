"""What `up` and `run` download and build before they start, with progress messages."""

import sys
import time
from collections.abc import Iterator, Sequence

from rich.filesize import decimal

from pixmill.app import App
from pixmill.cli.output import count, pace, progress, remark
from pixmill.local import stack
from pixmill.local.home import Home
from pixmill.local.programs import missing_programs, program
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


def bring_up(home: Home, *, temporary: bool, captions: bool = True) -> tuple[App, Config]:
    """Start the stack with the models that the settings choose. A worker may still be loading."""
    settings = read_settings()
    # A bad setting is refused before anything is downloaded or started.
    device = local_device(settings)
    models_with_settings(default_models(), settings)
    _install_servers()
    with stack.starting(home, temporary=temporary, captions=captions) as app:
        models = with_settings(app.stored_config(), settings).models
        prepare(models, models.stages if captions else [Stage.ANALYZE], settings, device)
        config = app.configure(lambda stored: with_settings(stored, settings))
    return app, config


def local_device(settings: Settings) -> Device:
    return "cuda" if usable_gpus(settings) else "cpu"


def stored_choice_notices(models: Models) -> Iterator[str]:
    """Reminders of the models and words that an earlier command chose."""
    settings, defaults = read_settings(), default_models()
    for role, choice in models.chosen.items():
        yield f"Using the {role} '{choice.name}'. `pixmill models use default-{role}` goes back."
    if Role.TAGGER not in models.chosen and not settings.words and models.words != defaults.words:
        yield "Tagging with the word list chosen earlier. `--words builtin` goes back."
    for name in ("backbone", "captioner"):
        if not getattr(settings, name) and getattr(models, name) != getattr(defaults, name):
            source, variable = getattr(models, name).source, f"PIXMILL_{name.upper()}"
            yield f"Using the {name} chosen earlier, {source}. {variable} chooses another."


def wait_for_worker(
    home: Home, ledger: Ledger, workers: WorkerRegistry, stages: Sequence[Stage]
) -> None:
    with progress() as bars:
        bars.add_task("Loading the models", total=None, note="")
        stack.wait_until_ready(home, ledger, workers, stages)


def _install_servers() -> None:
    if missing := missing_programs():
        size = decimal(sum(missing.values()), precision=0)
        remark(f"Downloading {', '.join(missing)} (about {size}) to {cache_folder()}.")
        for name in missing:
            program(name)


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
    """Download and build all that a worker would, except the captioner's int8 network."""
    from pixmill_models.networks.siglip.int8 import int8_file, int8_path, weight_bits
    from pixmill_models.tagger import WordTagger

    download(models.checkpoints(stages))

    if device == "cpu" and settings.precision == "auto":
        if not int8_path(models.backbone, weight_bits()).exists():
            remark("Building the int8 network for this CPU, once.")
        int8_file(models.backbone, weight_bits())

    if Role.TAGGER in models.chosen:
        return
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
            device=device,
            progress=advance,
        )
