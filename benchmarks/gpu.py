"""From JPEG bytes to vectors on a GPU, against the network alone and a stock DataLoader loop.

It needs no server and no download: the network has SigLIP 2 B/16's shape and random weights.
`--device cpu` runs the same code on CPU tensors, which shows only that it works. In a container
the DataLoader needs about 200 MB of /dev/shm for each core.
"""

import argparse
import io
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import Manager, get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Barrier

import joblib
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2
from transformers import SiglipVisionModel

from benchmarks.photos import web_jpegs
from harness.small_models import save_random_tower
from pixmill_models.checkpoints import BACKBONES, Checkpoint, pin
from pixmill_models.decoding.plain import plain_jpeg
from pixmill_models.formats import MAX_PIXELS
from pixmill_models.networks.gpu.decoder import DeviceDecoder
from pixmill_models.networks.gpu.overlap import one_ahead
from pixmill_models.networks.pretrained import load_network
from pixmill_models.networks.siglip.eager import EagerSiglip
from pixmill_models.pixels import Vectors

# Given JPEGs, it returns their vectors.
Way = Callable[[list[bytes]], Vectors]


def pixmill(checkpoint: Checkpoint, device: str) -> Way:
    backbone = EagerSiglip(checkpoint, device=device, half=device == "cuda", threads=1)
    decoder, size = DeviceDecoder(backbone.square, device), backbone.batch_size

    def groups(jpegs: list[bytes]) -> Iterator[list[torch.Tensor]]:
        for at in range(0, len(jpegs), size):
            plain = [plain_jpeg(jpeg, max_pixels=MAX_PIXELS) for jpeg in jpegs[at : at + size]]
            yield [one.pixels for one in decoder.decode(plain)]

    return lambda jpegs: np.concatenate([backbone.embed(one) for one in one_ahead(groups(jpegs))])


def network_alone(checkpoint: Checkpoint, device: str) -> Way:
    backbone = EagerSiglip(checkpoint, device=device, half=device == "cuda")
    size = backbone.batch_size
    print(f"  Batches of {size}, {'with' if backbone.has_graphs else 'without'} CUDA graphs.")
    ready = list(torch.randint(256, (size, 224, 224, 3), dtype=torch.uint8, device=device))
    return lambda jpegs: np.concatenate(
        [backbone.embed(ready[: len(jpegs) - at]) for at in range(0, len(jpegs), size)]
    )


class Jpegs(Dataset):
    steps = v2.Compose([v2.Resize((224, 224)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])

    def __init__(self, jpegs: tuple[bytes, ...]) -> None:
        self._jpegs = jpegs

    def __len__(self) -> int:
        return len(self._jpegs)

    def __getitem__(self, number: int) -> torch.Tensor:
        return self.steps(Image.open(io.BytesIO(self._jpegs[number])).convert("RGB")) * 2 - 1


def data_loader(checkpoint: Checkpoint, device: str) -> Way:
    dtype = torch.float16 if device == "cuda" else torch.float32
    tower = load_network(SiglipVisionModel, checkpoint, device=device, dtype=dtype)

    @cache
    def loader_of(jpegs: tuple[bytes, ...]) -> DataLoader:
        return DataLoader(
            Jpegs(jpegs),
            batch_size=128,
            num_workers=joblib.cpu_count(),
            pin_memory=device == "cuda",
            multiprocessing_context="fork",
            persistent_workers=True,
        )

    @torch.inference_mode()
    def way(jpegs: list[bytes]) -> Vectors:
        loader = loader_of(tuple(jpegs))
        pooled = [tower(x.to(device, non_blocking=True).to(dtype)).pooler_output for x in loader]
        return torch.nn.functional.normalize(torch.cat(pooled).float()).cpu().numpy()

    return way


def timed(
    make: Callable[[Checkpoint, str], Way],
    checkpoint: Checkpoint,
    device: str,
    count: int,
    rounds: int,
    barrier: Barrier,
) -> tuple[list[float], Vectors]:
    """In one of several processes that start each round together."""
    distinct = web_jpegs(None, min(count, 256))
    way, jpegs = make(checkpoint, device), (distinct * -(-count // len(distinct)))[:count]
    vectors, seconds = way(jpegs)[: len(distinct)], []
    for _ in range(rounds):
        barrier.wait(600)
        started = time.monotonic()
        way(jpegs)
        seconds.append(time.monotonic() - started)
    return seconds, vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--count", type=int, default=40_960, help="images in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--feeders", type=int, nargs="+", default=[1, 2, 4, 8], help="processes")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no usable GPU")
    name = torch.cuda.get_device_name() if options.device == "cuda" else "CPU tensors"
    print(f"{name}, {joblib.cpu_count()} cores, JPEGs of 640 x 480. Images a second:")

    ways = [("network alone", network_alone, 1), ("DataLoader", data_loader, 1)]
    ways += [(f"Pixmill, {n} feeding", pixmill, n) for n in options.feeders]
    results = {}
    with TemporaryDirectory() as folder, Manager() as manager:
        checkpoint = pin(str(save_random_tower(Path(folder))), BACKBONES)
        for title, make, processes in ways:
            each, barrier = options.count // processes, manager.Barrier(processes)
            job = (timed, make, checkpoint, options.device, each, options.rounds, barrier)
            with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
                runs = [future.result() for future in [pool.submit(*job) for _ in range(processes)]]
            rates = each * processes / np.max([seconds for seconds, _ in runs], axis=0)
            results[title] = np.median(rates), runs[0][1]
            line = f"  {title:20} {np.median(rates):,.1f} ({min(rates):,.1f} to {max(rates):,.1f})"
            if make is pixmill:
                (alone, _), (stock, theirs) = results["network alone"], results["DataLoader"]
                least = (runs[0][1] * theirs[: len(runs[0][1])]).sum(axis=1).min()
                line += f": {np.median(rates) / alone:.0%} of the network alone, "
                line += (
                    f"{np.median(rates) / stock:.2f} times the DataLoader, least cosine {least:.4f}"
                )
            print(line, flush=True)


if __name__ == "__main__":
    main()
