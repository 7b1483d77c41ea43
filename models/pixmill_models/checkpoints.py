"""Where a model's weights come from, and the name that its results carry."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pixmill_models.runtime.cache import cache_folder, lock_for, replacing
from pixmill_models.runtime.errors import ModelError, first_line

# Weights, configuration and tokenizer. No pickles, and none of a repository's other exports.
FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "spiece.model"]
REMEDY = "Check the network, or name a folder with all the weights."


@dataclass(frozen=True, kw_only=True)
class Family:
    """Checkpoints that one loader can run."""

    name: str
    # Values of `model_type` in config.json.
    model_types: tuple[str, ...]


BACKBONES = Family(name="a fixed-resolution SigLIP", model_types=("siglip",))
CAPTIONERS = Family(name="SmolVLM", model_types=("idefics3",))


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    # A Hugging Face repository, or the absolute path of a folder.
    source: str
    # The repository's commit, or a digest of the folder's weights.
    revision: str

    @property
    def is_folder(self) -> bool:
        return Path(self.source).is_absolute()

    @property
    def name(self) -> str:
        """What results are labelled with. It does not say where a folder is kept."""
        label = Path(self.source).name if self.is_folder else self.source
        return f"{label}@{self.revision[:12]}"

    @property
    def cache(self) -> Path:
        """The folder for what is built from these weights."""
        return cache_folder() / "models" / self.name.replace("/", "--")

    def is_downloaded(self) -> bool:
        return self.is_folder or self._snapshot() is not None

    def folder(self, *, show_progress: bool = True) -> Path:
        """The checkpoint's files, downloaded if need be. A second call needs no network."""
        if self.is_folder:
            return _checked_folder(self)
        return self._snapshot() or self._download(show_progress)

    def read_json(self, name: str) -> dict[str, Any]:
        """One small file, which does not wait for the weights to download."""
        try:
            if self.is_downloaded():
                path = (self._snapshot() or Path(self.source)) / name
            else:
                from huggingface_hub import hf_hub_download

                path = Path(hf_hub_download(self.source, name, revision=self.revision))
            content: dict[str, Any] = json.loads(path.read_bytes())
        except Exception as error:
            raise ModelError(
                f"Cannot read {name} of {self.source} ({first_line(error)}). {REMEDY}"
            ) from error
        return content

    def require(self, family: Family) -> None:
        found = self.read_json("config.json").get("model_type")
        if found not in family.model_types:
            raise ModelError(f"{self.source} is a '{found}' model, not {family.name}.")

    def _snapshot(self) -> Path | None:
        # The hub's cache cannot tell a whole snapshot from an interrupted one without a network.
        marker = self.cache / "downloaded"
        folder = Path(marker.read_text()) if marker.exists() else None
        return (
            folder
            if folder and any(path.exists() for path in folder.glob("*.safetensors"))
            else None
        )

    def _download(self, show_progress: bool) -> Path:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        if not show_progress:
            disable_progress_bars()
        try:
            folder = snapshot_download(self.source, revision=self.revision, allow_patterns=FILES)
        except Exception as error:
            raise ModelError(
                f"Cannot download {self.source} ({first_line(error)}). {REMEDY}"
            ) from error
        marker = self.cache / "downloaded"
        with lock_for(marker), replacing(marker) as draft:
            draft.write_text(str(folder))
        return Path(str(folder))


SIGLIP2 = Checkpoint(
    source="google/siglip2-base-patch16-224", revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
)
SMOLVLM = Checkpoint(
    source="HuggingFaceTB/SmolVLM-500M-Instruct",
    revision="753c1752602b5e739af7a7fa6947a635051897a3",
)
SMOLVLM_256M = Checkpoint(
    source="HuggingFaceTB/SmolVLM-256M-Instruct",
    revision="d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
)
VGG16 = Checkpoint(source="timm/vgg16.tv_in1k", revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f")
INCEPTION = Checkpoint(
    source="timm/inception_resnet_v2.tf_in1k", revision="836b07d7d599da247de92f148c7a07fda18afced"
)
DOWNLOAD_BYTES = {
    SIGLIP2: 1_535_000_000,
    SMOLVLM: 1_020_000_000,
    SMOLVLM_256M: 518_000_000,
    VGG16: 553_000_000,
    INCEPTION: 224_000_000,
}


def pin(name: str, family: Family, *, in_use: Checkpoint | None = None) -> Checkpoint:
    """Resolve `name` to exact weights. It is a folder, `owner/model` or `owner/model@commit`.

    If `name` matches the checkpoint `in_use`, that one is kept even if the hub has a newer commit.
    """
    checkpoint = _resolve(name, known=[in_use, *DOWNLOAD_BYTES] if in_use else [*DOWNLOAD_BYTES])
    checkpoint.require(family)
    return checkpoint


def _resolve(name: str, *, known: list[Checkpoint]) -> Checkpoint:
    folder = Path(name).expanduser()
    if folder.is_dir():
        return Checkpoint(source=str(folder.resolve()), revision=_digest(folder))
    source, _, revision = name.partition("@")
    for checkpoint in known:
        if source == checkpoint.source and checkpoint.revision.startswith(revision):
            return checkpoint

    from huggingface_hub import model_info

    try:
        return Checkpoint(
            source=source, revision=str(model_info(source, revision=revision or None).sha)
        )
    except Exception as error:
        raise ModelError(
            f"{name} is neither a folder nor a model on Hugging Face: {first_line(error)}"
        ) from error


def _checked_folder(checkpoint: Checkpoint) -> Path:
    folder = Path(checkpoint.source)
    if _digest(folder) != checkpoint.revision:
        raise ModelError(
            f"The weights in {folder} are no longer those of {checkpoint.name}. "
            "Put those back, or choose the folder again."
        )
    return folder


def _digest(folder: Path) -> str:
    weights = sorted(folder.glob("*.safetensors"))
    if not weights:
        raise ModelError(f"There are no .safetensors weights in {folder}.")
    return _digest_of(tuple((path, path.stat().st_mtime_ns) for path in weights))


@cache
def _digest_of(versions: tuple[tuple[Path, int], ...]) -> str:
    digest = hashlib.sha256()
    for path, _ in versions:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
