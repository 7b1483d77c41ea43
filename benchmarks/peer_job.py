"""What Ray Data and Daft share: the job, reduced-size decoding, the model and the clock.

A peer's workers import this module, so it leaves slow imports to the functions that need them.
"""

import io
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

WARM_UP = "warm-up"
TAGS = 5

# (n, side, side, 3) bytes to (n, width), of unit length.
Embed = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Job:
    """One timed run of a peer. It is sent with every task, so the keys are kept in a file."""

    # Holds keys.json, the files by which processes signal each other, and result.npz.
    folder: str
    # A folder of SigLIP weights, and the side of its input.
    model: str
    side: int
    device: str
    # A file of word vectors. With it, each image gets a JSON record of its tags and vector.
    # Without it, the vectors go to Parquet.
    words: str | None = None
    # Images that are read and decoded together, and images in one call of the network.
    block_size: int
    batch_size: int
    # Calls of the network that run at once, and the threads of each. 0 leaves those to torch.
    actors: int
    threads: int = 0
    # Whether to use Pixmill's int8 network instead of torch.
    int8: bool = False
    # Whether Daft uses its own decoder, which cannot decode at reduced size.
    native_decoder: bool = False

    def path(self, name: str) -> Path:
        return Path(self.folder, name)

    def read_keys(self) -> tuple[list[str], list[str]]:
        """Those for the warm-up, and those to time. Each list is all that a folder holds."""
        warm_up, timed = json.loads(self.path("keys.json").read_text())
        return warm_up, timed

    @property
    def prefix(self) -> str:
        """Of its output in the results bucket."""
        return f"peers/{Path(self.folder).name}"

    @property
    def output(self) -> str:
        return f"{os.environ['PIXMILL_RESULTS_BUCKET']}/{self.prefix}"


def jobs_from_arguments() -> list[Job]:
    from benchmarks.isolation import require_isolation

    require_isolation()
    return [Job(**fields) for fields in json.loads(sys.argv[1])]


def image_path(key: str) -> str:
    return f"{os.environ['PIXMILL_IMAGE_BUCKET']}/{key}"


def decode_reduced(jpegs: Iterable[bytes], side: int) -> np.ndarray:
    """(n, side, side, 3). libjpeg decodes each at the smallest scale that covers the square."""
    pixels = []
    for data in jpegs:
        image = Image.open(io.BytesIO(data))
        image.draft("RGB", (side, side))
        ImageOps.exif_transpose(image, in_place=True)
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        pixels.append(np.asarray(rgb.resize((side, side), Image.Resampling.BILINEAR)))
    return np.stack(pixels)


class Model:
    """Turns pixels into each image's output: a JSON record, or a half-precision vector."""

    def __init__(self, job: Job) -> None:
        self._words = dict(np.load(job.words)) if job.words else None
        load = _load_int8 if job.int8 else _load_torch
        self._embed = load(job.model, job.device, job.threads)
        size = job.batch_size if job.device == "cuda" else 1
        self._embed(np.zeros((size, job.side, job.side, 3), np.uint8))

    def __call__(self, pixels: np.ndarray) -> list[bytes]:
        vectors = self._embed(pixels)
        if self._words is None:
            return [row.tobytes() for row in vectors.astype(np.float16)]
        best = np.argsort(-(vectors @ self._words["vectors"].T))[:, :TAGS]
        rows = zip(self._words["labels"][best].tolist(), vectors.tolist(), strict=True)
        return [json.dumps({"tags": tags, "vector": vector}).encode() for tags, vector in rows]


def _load_int8(_model: str, device: str, threads: int) -> Embed:
    from pixmill_models.backbone import load_backbone

    return load_backbone(device=device, threads=threads).embed


@cache
def _load_torch(model: str, device: str, threads: int) -> Embed:
    import torch
    from transformers import SiglipVisionModel, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    if threads:
        torch.set_num_threads(threads)
    dtype = torch.float16 if device == "cuda" else torch.float32
    tower = SiglipVisionModel.from_pretrained(model, dtype=dtype).to(device).eval()

    @torch.inference_mode()
    def embed(pixels: np.ndarray) -> np.ndarray:
        x = torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2).to(dtype) / 127.5 - 1
        return torch.nn.functional.normalize(tower(pixel_values=x).pooler_output).cpu().numpy()

    return embed


@contextmanager
def timing(job: Job, *, embedded: int) -> Iterator[None]:
    """Time the block up to its last write, so that a peer's shutdown is not counted.

    Saves the rate and the vectors. Every image counts but those `embedded` before the block.
    """
    from benchmarks.objects import open_store, write_times

    store, started = open_store(os.environ, os.environ["PIXMILL_RESULTS_BUCKET"]), time.time()
    yield
    times, vectors = write_times(store, job.prefix), {}
    # Ray also writes a marker for the folder.
    for name in times.keys() - {job.prefix}:
        vectors |= _vectors_in(job, name, bytes(store.get(name).bytes()))
    rate = (len(vectors) - embedded) / (max(times.values()) - started)
    with job.path("draft").open("wb") as file:
        np.savez(file, rate=rate, vectors=[vectors[image_path(key)] for key in job.read_keys()[1]])
    job.path("draft").rename(job.path("result.npz"))


def _vectors_in(job: Job, name: str, data: bytes) -> dict[str, np.ndarray]:
    """Those in one object of a job's output, by `image_path`."""
    import pyarrow.parquet

    if job.words:
        return {name.removeprefix(f"{job.prefix}/"): np.array(json.loads(data)["vector"])}
    if not name.endswith(".parquet"):
        return {}
    table = pyarrow.parquet.read_table(io.BytesIO(data)).to_pydict()
    rows = zip(table["path"], table["output"], strict=True)
    return {path: np.frombuffer(output, np.float16) for path, output in rows}
