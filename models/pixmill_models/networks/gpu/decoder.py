"""From JPEG bytes to a network's input without leaving the device. On a GPU that is nvJPEG."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torchvision.io import ImageReadMode, decode_jpeg

from pixmill_models.decoding.plain import MOST_PIXELS, PlainJpeg
from pixmill_models.duplicates import fingerprints
from pixmill_models.networks.tensors import to_device
from pixmill_models.pixels import Pixels, Square
from pixmill_models.runtime.devices import Device

log = logging.getLogger(__name__)
warnings.filterwarnings("ignore", "The image decoding and encoding capabilities of TorchVision")

# Full-size pictures are held as floats for a moment, at 12 bytes a pixel.
PIXELS_AT_ONCE = MOST_PIXELS
_FILTERS = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}
# For each EXIF orientation: whether rows and columns change places, and the axes to flip then.
_TO_UPRIGHT = {
    2: (False, [-1]),
    3: (False, [-2, -1]),
    4: (False, [-2]),
    5: (True, []),
    6: (True, [-1]),
    7: (True, [-2, -1]),
    8: (True, [-2]),
}


@dataclass(frozen=True, kw_only=True)
class Decoded:
    # (side, side, 3) bytes, on the device.
    pixels: Tensor
    # None for a picture that the CPU had decoded.
    fingerprint: bytes | None = None


class DeviceDecoder:
    """It has a stream of its own, so in another thread it overlaps with the network."""

    def __init__(self, square: Square, device: Device) -> None:
        self._side = square.side
        self._filter = _FILTERS.get(square.resample, "bicubic")
        self._device = device
        self._stream = torch.cuda.Stream() if device == "cuda" else None

    @torch.inference_mode()
    def decode(self, images: Sequence[PlainJpeg | Pixels]) -> list[Decoded | None]:
        """Pixels are only moved. None for a JPEG that the device refuses: the CPU must judge it."""
        jpegs = [one for one in images if isinstance(one, PlainJpeg)]
        arrays = [one for one in images if not isinstance(one, PlainJpeg)]
        with torch.cuda.stream(self._stream) if self._stream else nullcontext():
            moved = iter(to_device(arrays, self._device) if arrays else ())
            decoded = iter([one for part in _parts(jpegs) for one in self._or_none(part)])
        if self._stream:
            self._stream.synchronize()
        return [
            next(decoded) if isinstance(one, PlainJpeg) else Decoded(pixels=next(moved))
            for one in images
        ]

    def _or_none(self, jpegs: Sequence[PlainJpeg]) -> list[Decoded | None]:
        """One bad file fails a whole call, so the call is halved until that file is alone."""
        try:
            return list(self._decode(jpegs))
        except RuntimeError as error:
            if not (half := len(jpegs) // 2):
                log.warning("The device refuses a JPEG, so the CPU decodes it: %.200s", error)
        return self._or_none(jpegs[:half]) + self._or_none(jpegs[half:]) if half else [None]

    def _decode(self, jpegs: Sequence[PlainJpeg]) -> Iterator[Decoded]:
        streams = [torch.frombuffer(one.stream, dtype=torch.uint8) for one in jpegs]
        if self._stream:
            # nvJPEG writes on a stream of its own, into memory that our kernels may still read.
            self._stream.synchronize()
        pictures = decode_jpeg(streams, ImageReadMode.RGB, device=self._device)
        by_shape: defaultdict[tuple[object, int], list[int]] = defaultdict(list)
        for number, (picture, jpeg) in enumerate(zip(pictures, jpegs, strict=True)):
            by_shape[picture.shape, jpeg.orientation].append(number)

        numbers, squares = [], []
        for (_, orientation), some in by_shape.items():
            numbers += some
            squares.append(self._fit(torch.stack([pictures[n] for n in some]), orientation))
        batch = torch.cat(squares).clamp_(0, 255)
        miniatures = _as_bytes(_resized(batch, fingerprints.SIDE, "bilinear")).cpu().numpy()
        pixels, rows = _as_bytes(batch), {number: row for row, number in enumerate(numbers)}
        for _, row in sorted(rows.items()):
            miniature = Image.fromarray(miniatures[row])
            yield Decoded(pixels=pixels[row], fingerprint=fingerprints.fingerprint(miniature))

    def _fit(self, pictures: Tensor, orientation: int) -> Tensor:
        """(n, 3, height, width) bytes to upright (n, 3, side, side) floats."""
        x = pictures.float()
        # As the CPU path does. CUDA's antialiasing also has a limit on how far it can shrink.
        blocks = [max(1, length // (2 * self._side)) for length in x.shape[-2:]]
        if max(blocks) > 1:
            x = functional.avg_pool2d(x, blocks, ceil_mode=True)
        x = _resized(x, self._side, self._filter)
        transposes, flips = _TO_UPRIGHT.get(orientation, (False, []))
        x = x.transpose(-2, -1) if transposes else x
        return x.flip(flips) if flips else x


def _parts(jpegs: Sequence[PlainJpeg]) -> Iterator[Sequence[PlainJpeg]]:
    start = pixels = 0
    for at, jpeg in enumerate(jpegs):
        if at > start and pixels + jpeg.width * jpeg.height > PIXELS_AT_ONCE:
            yield jpegs[start:at]
            start, pixels = at, 0
        pixels += jpeg.width * jpeg.height
    if jpegs:
        yield jpegs[start:]


def _resized(x: Tensor, side: int, filter: str) -> Tensor:
    return functional.interpolate(x, (side, side), mode=filter, antialias=True)


def _as_bytes(x: Tensor) -> Tensor:
    """(n, 3, side, side) floats to (n, side, side, 3) bytes."""
    return x.round().to(torch.uint8).permute(0, 2, 3, 1).contiguous()
