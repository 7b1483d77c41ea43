"""The backbone turns pictures into the vectors that tags and search start from."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

from pixmill_models.checkpoints import BACKBONES, SIGLIP2, Checkpoint
from pixmill_models.decoding import Picture
from pixmill_models.decoding.preprocessing import views_of
from pixmill_models.networks.siglip.pooling import pooled
from pixmill_models.pixels import Square, Vectors
from pixmill_models.roles import Tag
from pixmill_models.runtime.devices import DeviceChoice, choose_device
from pixmill_models.tagger import WordTagger

Precision = Literal["auto", "fp32"]


class Backbone(Protocol):
    # Names the weights, not the device or precision: any two backbones of one name agree.
    name: str
    square: Square
    # How many pictures to give `embed` at once.
    batch_size: int
    # Whether a picture may also be a torch tensor on the backbone's device.
    takes_tensors: bool

    def embed(self, pixels: Sequence[Any]) -> Vectors:
        """n of (side, side, 3) to (n, width), of unit length. No row depends on another."""
        ...


@runtime_checkable
class TaggingBackbone(Backbone, Protocol):
    """One that can choose tags on its device, in the same pass."""

    def with_tags(
        self, tagger: WordTagger
    ) -> Callable[[Sequence[Any]], tuple[Vectors, list[list[Tag]]]]:
        """A function from pictures to their vectors, rounded to float16, and the tags of those."""
        ...


def embed_picture(backbone: Backbone, picture: Picture) -> Vectors:
    """(width,), as a worker would store it: a very long picture is looked at in parts."""
    return pooled(backbone.embed(views_of(picture, backbone.square)))


def load_backbone(
    checkpoint: Checkpoint = SIGLIP2,
    *,
    device: DeviceChoice = "auto",
    precision: Precision = "auto",
    threads: int | None = None,
) -> Backbone:
    """Load SigLIP 2: int8 on a CPU and half precision on a GPU, unless `fp32` is asked for."""
    checkpoint.require(BACKBONES)
    device = choose_device(device)
    if device == "cpu" and precision == "auto":
        from pixmill_models.networks.siglip.int8 import Int8Siglip

        return Int8Siglip(checkpoint, threads=threads)

    from pixmill_models.networks.siglip.torch_backbone import TorchSiglip

    return TorchSiglip(checkpoint, device=device, half=precision == "auto", threads=threads)
