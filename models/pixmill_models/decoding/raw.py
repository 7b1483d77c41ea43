"""Camera RAW, read by LibRaw: through the camera's own preview, or else developed at half size."""

import io
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pixmill_models.decoding import dates, exif, jpeg, limits, samples
from pixmill_models.decoding.frame import Frame
from pixmill_models.formats import BadImage, truncated

CUT_SHORT = "the RAW data ends early, so only its preview is whole"

# The EXIF orientation for each of LibRaw's flips.
_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)
# A preview whose shape differs by more has black bars, or shows only a part.
_SAME_SHAPE = 1.05
# The shortest side of a preview that will do if the sensor's data cannot be developed.
_LEAST_PREVIEW = 400
_HEADER_BYTES = 2**20


def read(data: bytes, side: int, max_pixels: int) -> Frame:
    import rawpy

    try:
        with rawpy.imread(io.BytesIO(data)) as file:
            return _read(file, data, side, max_pixels)
    except rawpy.LibRawUnsufficientMemoryError as error:
        raise MemoryError from error
    except rawpy.LibRawIOError as error:
        raise truncated("RAW") from error
    except rawpy.LibRawDataError as error:
        raise BadImage("corrupt", "the RAW data is damaged") from error
    except rawpy.LibRawError as error:
        message = "this camera's RAW is not read, or the file is damaged; export a JPEG or DNG"
        raise BadImage("unsupported_format", message) from error


def _read(file: Any, data: bytes, side: int, max_pixels: int) -> Frame:
    import rawpy

    sizes = file.sizes
    size, orientation = _size(sizes), _ORIENTATIONS[sizes.flip % 8]
    limits.check_size((sizes.raw_width, sizes.raw_height), max_pixels)
    frame = preview = _preview(file, size, orientation, side, max_pixels)
    if frame is None or not _will_do(frame.size, size, side):
        try:
            frame = _developed(file, size, orientation, side)
        except rawpy.LibRawFileUnsupportedError:  # a compression that LibRaw lacks
            if frame is None or min(frame.size) < _LEAST_PREVIEW:
                raise
    taken_at = _date_in_header(data) or (preview and preview.taken_at) or _libraws_date(file, data)
    is_turned = _is_tall(frame.size) != _is_tall(size)
    return replace(frame, format="RAW", size=size[::-1] if is_turned else size, taken_at=taken_at)


def _size(sizes: Any) -> tuple[int, int]:
    """Without the margin of the sensor, which the camera's own pictures do not have."""
    width, height = sizes.width, sizes.height
    if width / 2 < sizes.crop_width <= width and height / 2 < sizes.crop_height <= height:
        width, height = sizes.crop_width, sizes.crop_height
    aspect = sizes.pixel_aspect
    return (round(width * aspect), height) if aspect >= 1 else (width, round(height / aspect))


def _preview(
    file: Any, size: tuple[int, int], orientation: int, side: int, max_pixels: int
) -> Frame | None:
    """The largest one, unless it is damaged."""
    import rawpy

    with suppress(rawpy.LibRawError, BadImage, NotImplementedError, OSError, ValueError):
        stored = file.extract_thumb().data
        if isinstance(stored, bytes):
            frame = jpeg.read(memoryview(stored), side, max_pixels)
        else:
            frame = _frame(stored, stored.shape[1::-1], orientation, side)
        # Most previews lie as the sensor does. A few are stored upright.
        is_upright = orientation >= 5 and _is_tall(frame.size) != _is_tall(size)
        return (
            None if frame.warning else replace(frame, orientation=1 if is_upright else orientation)
        )
    return None


def _will_do(preview: tuple[int, int], size: tuple[int, int], side: int) -> bool:
    """Whether it shows the whole picture, and is as large as is asked or as developing gives."""
    shapes = sorted(width / height for width, height in (sorted(preview), sorted(size)))
    return shapes[1] <= _SAME_SHAPE * shapes[0] and min(preview) >= min(side, min(size) // 2)


def _developed(file: Any, size: tuple[int, int], orientation: int, side: int) -> Frame:
    sizes = file.sizes
    with limits.lock_if_large(2 * sizes.raw_width * sizes.raw_height):
        rgb = file.postprocess(half_size=True, use_camera_wb=True, user_flip=0, gamma=(2.4, 12.92))
        if sizes.pixel_aspect == 1 and size != (sizes.width, sizes.height):
            scale = rgb.shape[1] / sizes.width
            left = max(0, sizes.crop_left_margin - sizes.left_margin) * scale
            top = max(0, sizes.crop_top_margin - sizes.top_margin) * scale
            rgb = rgb[
                int(top) : int(top + size[1] * scale), int(left) : int(left + size[0] * scale)
            ]
        return _frame(rgb, size, orientation, side)


def _frame(rgb: samples.Samples, size: tuple[int, int], orientation: int, side: int) -> Frame:
    pixels = samples.shrink(rgb, side)
    return Frame(
        pixels=pixels, format="RAW", size=size, orientation=orientation, profile=None, taken_at=None
    )


def _is_tall(size: tuple[int, int]) -> bool:
    return size[1] > _SAME_SHAPE * size[0]


def _date_in_header(data: bytes) -> str | None:
    """From the EXIF of CR3, in its own box, or of the files that are TIFF but for two bytes."""
    head = data[:_HEADER_BYTES]
    if head[4:8] == b"ftyp":
        return dates.taken_at(exif.read(head.partition(b"CMT2")[2]))
    opening = b"II*\0" if head[:2] == b"II" else b"MM\0*"
    return dates.taken_at(exif.read(opening + head[4:]))


def _libraws_date(file: Any, data: bytes) -> str | None:
    """The last resort, as it unpacks the sensor's data. A TIFF's tags have been looked at."""
    if data[:4] not in (b"II*\0", b"MM\0*"):
        with suppress(Exception):
            moment = file.other.timestamp
            return dates.parse(moment.isoformat()) if moment.timestamp() > 0 else None
    return None
