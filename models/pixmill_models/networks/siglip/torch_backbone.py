"""SigLIP as a backbone in torch: half precision on a GPU, or the fp32 reference anywhere."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.networks.cuda import wait_for_device
from pixmill_models.networks.shapes import FixedShapes, Row
from pixmill_models.networks.siglip import input_square
from pixmill_models.networks.siglip.device_tags import DeviceTags
from pixmill_models.networks.siglip.tower import Head, Tower, TowerConfig
from pixmill_models.networks.weights import Weights
from pixmill_models.pixels import Vectors
from pixmill_models.roles import Tag
from pixmill_models.runtime.devices import Device
from pixmill_models.tagger import WordTagger

CPU_SIZES = range(1, 9)


class TorchSiglip:
    """Holds one set of graphs: with the tags of the latest tagger, or else made on first use."""

    takes_tensors = True

    def __init__(
        self, checkpoint: Checkpoint, *, device: Device, half: bool, threads: int | None = None
    ) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.name = checkpoint.name
        self.square = input_square(checkpoint)
        config = TowerConfig.of(checkpoint.read_json("config.json").get("vision_config", {}))
        weights = Weights(checkpoint, device=device, dtype=torch.float16 if half else torch.float32)
        self._tower = Tower(weights, "vision_model", config, side=self.square.side)
        self._head = Head(weights, "vision_model.head", config)
        wait_for_device(device)  # other threads will use the weights on other streams
        self._device, self._width = device, config.hidden_size
        self._sizes = self._tower.gpu_batch_sizes() if device == "cuda" else CPU_SIZES
        self.batch_size = max(self._sizes)
        self._lock = threading.Lock()
        self._shapes: FixedShapes | None = None
        self._tagger: WordTagger | None = None

    @property
    def has_graphs(self) -> bool:
        return bool(self._shapes and self._shapes.has_graphs)

    def embed(self, pixels: Sequence[Row]) -> Vectors:
        with self._lock:
            return self._run(pixels)[0]

    def with_tags(
        self, tagger: WordTagger
    ) -> Callable[[Sequence[Row]], tuple[Vectors, list[list[Tag]]]]:
        """A function from images to their vectors, rounded to float16, and the tags of those.

        One that was made for an earlier tagger still works, but chooses its tags on the CPU.
        """
        with self._lock:
            if tagger is not self._tagger:
                self._record(tagger)
        return partial(self._embed_and_tag, tagger)

    def _embed_and_tag(
        self, tagger: WordTagger, pixels: Sequence[Row]
    ) -> tuple[Vectors, list[list[Tag]]]:
        with self._lock:
            vectors, *tagged = self._run(pixels)
            is_current = tagger is self._tagger
        if tagged and is_current:
            rounded, words, evidence = tagged
            return rounded, tagger.as_tags(words, evidence)
        return vectors.astype(np.float16).astype(np.float32), tagger.tag_batch(vectors)

    @torch.inference_mode()
    def _record(self, tagger: WordTagger | None) -> FixedShapes:
        self._shapes = self._tagger = None  # frees the old graphs first
        tags = DeviceTags(tagger.table, self._device) if tagger else None
        network = partial(_forward, self._tower, self._head, tags)
        shapes = FixedShapes(network, side=self.square.side, sizes=self._sizes, device=self._device)
        self._shapes, self._tagger = shapes, tagger
        return shapes

    @torch.inference_mode()
    def _run(self, pixels: Sequence[Row]) -> list[NDArray[Any]]:
        """The results of `_forward`, on the CPU."""
        if not len(pixels):
            return [np.empty((0, self._width), np.float32)]
        shapes = self._shapes or self._record(None)
        try:
            groups = [
                [result.to("cpu", non_blocking=True) for result in results]
                for results in shapes.run(pixels)
            ]
        finally:
            wait_for_device(self._device)
        return [np.concatenate([x.numpy() for x in parts]) for parts in zip(*groups, strict=True)]


def _forward(tower: Tower, head: Head, tags: DeviceTags | None, pixels: Tensor) -> list[Tensor]:
    """The vectors. With tags also the rounded vectors, the best words and their evidence."""
    vectors = head(tower(pixels))
    return [vectors, vectors.half().float(), *tags(vectors)] if tags else [vectors]
