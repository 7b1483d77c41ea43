"""Whether this machine could run the models in use."""

from tempfile import TemporaryFile

from pixmill.doctor.findings import Finding, Findings, Problem, ok, suggesting, warning
from pixmill.results.config import default_models, models_with_settings
from pixmill.results.config_store import ConfigStore
from pixmill.results.model_store import ModelStore
from pixmill.settings import Settings
from pixmill.training.catalog import load_choice
from pixmill.worker.layout import Machine, usable_gpus
from pixmill_models.checkpoints import Checkpoint
from pixmill_models.runtime.cache import cache_folder
from pixmill_models.runtime.devices import has_nvidia_driver

GPU_REMEDY = (
    "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, and that torch is a CUDA build which the driver "
    "is new enough for. A container needs the cuda image, and a GPU given to it."
)


def check_models(configs: ConfigStore, model_store: ModelStore, settings: Settings) -> Findings:
    _try_the_cache()
    config = configs.read()
    with suggesting("Fix PIXMILL_BACKBONE, PIXMILL_CAPTIONER or PIXMILL_WORDS."):
        models = config.models if config else models_with_settings(default_models(), settings)
    yield from map(_checkpoint, models.checkpoints(models.stages))
    for role, choice in models.chosen.items():
        with suggesting(f"Put it back, or switch away with `pixmill models use default-{role}`."):
            load_choice(model_store, choice, "cpu")
        yield ok(f"The {role} {choice.model} loads.")


def check_device(settings: Settings) -> Findings:
    with suggesting(GPU_REMEDY):
        machine = Machine.this(gpus=usable_gpus(settings))
    if not machine.gpus and settings.device == "auto" and has_nvidia_driver():
        yield warning("There is an NVIDIA driver, but no GPU that torch can use.", GPU_REMEDY)
    gpus = ", ".join(f"GPU {gpu.name} ({gpu.memory / 1e9:.0f} GB)" for gpu in machine.gpus)
    size = f"{machine.cores} cores and {machine.memory / 1e9:.0f} GB"
    yield ok(f"A worker here would use {gpus or 'the CPU'}, with {size}.")


def _try_the_cache() -> None:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=cache_folder()).close()
    except OSError as error:
        raise Problem(
            f"Cannot write to {cache_folder()}: {error.strerror}.",
            "Set PIXMILL_CACHE to a folder that this user can write to.",
        ) from error


def _checkpoint(checkpoint: Checkpoint) -> Finding:
    if checkpoint.is_downloaded():
        with suggesting("Every worker needs that folder, with the same weights, at the same path."):
            checkpoint.folder()
        return ok(f"{checkpoint.name} is on this machine.")
    with suggesting(
        "Let this machine reach Hugging Face, or use an image with the models built in."
    ):
        checkpoint.read_json("config.json")
    return warning(
        f"{checkpoint.name} is not on this machine, so a worker here downloads it first.",
        "`pixmill models prepare` does that ahead of time.",
    )
