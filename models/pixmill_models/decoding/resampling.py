"""What Pillow does to a decoded picture, done to many at once as tensors on any device."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from pixmill_models.duplicates import fingerprints
from pixmill_models.pixels import Square

# CUDA has no Lanczos filter. Bicubic is the nearest to it.
FILTERS = {
    Image.Resampling.BILINEAR: "bilinear",
    Image.Resampling.BICUBIC: "bicubic",
    Image.Resampling.LANCZOS: "bicubic",
}
# CUDA's antialiasing keeps its weights in shared memory, and fails if they are too many.
MOST_SHRINKING = 32
# Converting colour holds about 40 bytes a pixel.
_PIXELS_CONVERTED_AT_ONCE = 2**20
# For each EXIF orientation: whether rows and columns change places, and the axes to flip then.
_TO_UPRIGHT = {
    1: (False, []),
    2: (False, [-1]),
    3: (False, [-2, -1]),
    4: (False, [-2]),
    5: (True, []),
    6: (True, [-1]),
    7: (True, [-2, -1]),
    8: (True, [-2]),
}


def as_floats(pictures: Sequence[Tensor], size: tuple[int, int]) -> Tensor:
    """n flat runs of RGB bytes, all of one width and height, to (n, 3, height, width) floats."""
    width, height = size
    shape, strides = (len(pictures), 3, height, width), (3 * width * height, 1, 3 * width, 3)
    return _floats(joined(pictures).as_strided(shape, strides))


def resized(pictures: Tensor, square: Square) -> Tensor:
    """(n, 3, height, width) floats to (n, 3, side, side) floats."""
    size, mode = (square.side, square.side), FILTERS[square.resample]
    return functional.interpolate(pictures, size, mode=mode, antialias=True)


def upright_bytes(squares: Tensor, orientation: int) -> Tensor:
    """(n, 3, side, side) floats, which are overwritten, to upright (n, side, side, 3) bytes."""
    transposes, flips = _TO_UPRIGHT[orientation]
    squares = squares.clamp_(0, 255).round_().to(torch.uint8)
    squares = squares.transpose(-2, -1) if transposes else squares
    squares = squares.flip(flips) if flips else squares
    return squares.permute(0, 2, 3, 1).contiguous()


def convert_colour(squares: Tensor, table: Tensor) -> None:
    """Map (n, side, side, 3) bytes through a `colour.lookup_table`, in place."""
    table = table[None].float()
    for some in squares.split(max(1, _PIXELS_CONVERTED_AT_ONCE // squares.shape[1] ** 2)):
        mapped = functional.grid_sample(table, (some / 127.5).sub_(1)[None], align_corners=True)
        some.copy_(mapped[0].round_().permute(1, 2, 3, 0))


def miniatures(squares: Tensor) -> Tensor:
    """(n, side, side, 3) bytes to the smaller ones that `fingerprints_of` takes."""
    square = Square(side=fingerprints.SIDE, resample=Image.Resampling.BILINEAR)
    return upright_bytes(resized(_floats(squares.permute(0, 3, 1, 2)), square), orientation=1)


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """`torch.cat`, without the copy if there is only one."""
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors))


def _floats(pixels: Tensor) -> Tensor:
    """Half precision holds a level to within 1/16, but a CPU cannot resize in it."""
    dtype = torch.float16 if pixels.is_cuda else torch.float32
    return pixels.to(dtype, memory_format=torch.contiguous_format)
