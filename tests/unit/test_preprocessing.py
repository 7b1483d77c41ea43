"""The device path against the Pillow path: on CPU tensors always, and on a GPU where there is one.

Nothing here needs a server or a fixture of conftest.py. Only the `full` test needs a download.
"""

import io
import os
import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import ExifTags, Image, ImageCms

from pixmill_models.backbone import load_backbone
from pixmill_models.decoding import decode, resampling
from pixmill_models.decoding import device as device_path
from pixmill_models.decoding.preprocessing import new_preprocessor
from pixmill_models.decoding.staging import Staging
from pixmill_models.duplicates.copies import are_copies
from pixmill_models.duplicates.fingerprints import fingerprint
from pixmill_models.formats import MAX_PIXELS, BadImage
from pixmill_models.pixels import Square
from pixmill_models.samples import bundled_photo

pillow_heif.register_heif_opener()

SQUARE = Square(side=224, resample=Image.Resampling.BILINEAR)
BICUBIC = Square(side=299, resample=Image.Resampling.BICUBIC)
LANCZOS = Square(side=512, resample=Image.Resampling.LANCZOS)
END_OF_IMAGE = b"\xff\xd9"
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_FOR_BLUE = SRGB.replace(b"rXYZ", b"####").replace(b"bXYZ", b"rXYZ").replace(b"####", b"bXYZ")
with Image.open(bundled_photo("rocket.jpg")) as rocket:
    ADOBE_RGB = rocket.info["icc_profile"]
# The same tone curve, as a profile for grey pictures.
ADOBE_GREY = ADOBE_RGB.replace(b"RGB XYZ ", b"GRAYXYZ ").replace(b"rTRC", b"kTRC")

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
on_each_device = pytest.mark.parametrize("device", DEVICES)
on_each_path = pytest.mark.parametrize("device", [None, *DEVICES])


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On a busy machine, torch's threads spend far longer waiting for each other than working."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@cache
def photo(name):
    with Image.open(bundled_photo(name)) as image:
        return image.convert("RGB")


@cache
def saved(name="coffee.png", *, mode="RGB", size=None, orientation=1, format="JPEG", **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2014:07:12 18:03:11"}
    image = photo(name).convert(mode).resize(size or photo(name).size, Image.Resampling.BILINEAR)
    if mode == "RGBA":
        image.putalpha(Image.radial_gradient("L").resize(image.size))
    image.save(file, format, exif=exif.tobytes(), **{"quality": 90} | options)
    return file.getvalue()


def with_spare_bytes(data):
    """Only the lenient decoder reads this."""
    return data[:-2] + b"spare" * 9 + END_OF_IMAGE


RESIZED_ON_DEVICE = {
    **{f"orientation {turn}": lambda turn=turn: saved(orientation=turn) for turn in range(1, 9)},
    "sRGB profile": lambda: saved("chelsea.png", subsampling=0, icc_profile=SRGB),
    "wide gamut": lambda: saved("astronaut.png", icc_profile=ADOBE_RGB, orientation=8),
    "red for blue": lambda: saved(icc_profile=RED_FOR_BLUE),
    "damaged profile": lambda: saved(icc_profile=b"no profile" * 30),
    "grey": lambda: saved("astronaut.png", mode="L"),
    "grey with a colour profile": lambda: saved(mode="L", icc_profile=RED_FOR_BLUE),
    "progressive": lambda: saved(progressive=True),
    "stored as RGB": lambda: saved(keep_rgb=True, subsampling=0),
    "small": lambda: saved(size=(97, 65)),
    "huge": lambda: saved("astronaut.png", subsampling=1, size=(4001, 3003), orientation=6),
    "wide": lambda: saved(size=(4000, 1010)),
}
FINISHED_BY_PILLOW = {
    "CMYK": lambda: saved(mode="CMYK"),
    "grey with a profile": lambda: saved(mode="L", icc_profile=ADOBE_GREY),
    "spare bytes": lambda: with_spare_bytes(saved(size=(901, 603))),
    "grey with spare bytes": lambda: with_spare_bytes(saved(mode="L")),
    "no end marker": lambda: saved()[:-2],
    "tiny": lambda: saved(size=(8, 8)),
    "one pixel": lambda: saved(size=(1, 1)),
    "one column": lambda: saved(size=(1, 900)),
    "panoramic": lambda: saved(size=(4000, 300)),
    "a long strip": lambda: saved(size=(20_000, 70)),
    "PNG with alpha": lambda: saved(mode="RGBA", format="PNG", size=(300, 200), orientation=6),
}
SAMPLES = RESIZED_ON_DEVICE | FINISHED_BY_PILLOW


@cache
def damaged_jpegs():
    files, dice = {}, random.Random(0)
    kinds = {
        "baseline": {},
        "progressive": {"progressive": True},
        "restarts": {"restart_marker_rows": 1},
    }
    for kind, options in kinds.items():
        whole = saved(size=(240, 160), **options)
        middle = len(whole) // 2
        table, scan = whole.index(b"\xff\xc4"), whole.index(b"\xff\xda")
        damage = {
            "cut": whole[:middle],
            "cut in the header": whole[:table],
            "cut, with an end marker": whole[:middle] + END_OF_IMAGE,
            "cut and padded": whole[:middle] + bytes(middle) + END_OF_IMAGE,
            "a hole": whole[:middle] + bytes(2000) + whole[middle + 2000 :],
            "a piece missing": whole[:middle] + whole[middle + 2000 :],
            "run into another": whole[:middle] + whole,
            "a bad table": whole[: table + 5] + b"\xff" * 16 + whole[table + 21 :],
            "a stray restart marker": whole[:middle] + b"\xff\xd5" + whole[middle:],
            "a wrong restart marker": whole.replace(b"\xff\xd3", b"\xff\xd6"),
            "stray bytes in the header": whole[:table] + b"stray\xff\xd9" + whole[table:],
        }
        for number in range(25):
            data = bytearray(whole)
            for _ in range(2):
                data[dice.randrange(dice.choice([scan + 14, len(data)]))] = dice.randrange(256)
            damage[f"mutation {number}"] = bytes(data)
        files |= {f"{kind}, {name}": data for name, data in damage.items()}
    return files


def new(device, squares=(SQUARE,), *, fingerprints=True, max_pixels=MAX_PIXELS):
    return new_preprocessor(
        squares, device=device, fingerprints=fingerprints, max_pixels=max_pixels
    )


def outcomes(preprocessor, files):
    """For each file, what was prepared or the code of its refusal."""
    codes = []
    for data in files:
        try:
            codes.append(preprocessor.add(memoryview(data)))
        except BadImage as error:
            codes.append(error.code)
    prepared = preprocessor.finish()
    assert len(prepared) == codes.count(None)
    return [code or prepared.pop(0) for code in codes]


def verdict(outcome):
    if isinstance(outcome, str):
        return outcome
    return outcome.format, outcome.width, outcome.height, outcome.taken_at, outcome.warning


def pixels(prepared, square=SQUARE):
    array = prepared.squares[square]
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def exactly(outcome):
    if isinstance(outcome, str):
        return outcome
    squares = [pixels(outcome, square).tobytes() for square in outcome.squares]
    divided = outcome.divided.squares.values() if outcome.divided else []
    parts = [part.tobytes() for some in divided for part in some]
    return verdict(outcome), outcome.fingerprint, sorted(squares), sorted(parts)


def assert_close(ours, pillows, square=SQUARE):
    assert verdict(ours) == verdict(pillows)
    difference = pixels(ours, square).astype(int) - pixels(pillows, square)
    assert np.abs(difference).mean() < 1.5
    assert np.abs(difference.mean(axis=(0, 1))).max() < 0.6
    prints = [np.frombuffer(one.fingerprint, np.uint8)[None] for one in (ours, pillows)]
    assert np.abs(prints[0].astype(int) - prints[1]).max() <= 8
    assert are_copies(*prints, np.array([4000]))
    assert ours.detail.sharpness == pytest.approx(pillows.detail.sharpness, rel=0.1)
    assert ours.detail.is_blank is pillows.detail.is_blank


def mixed_batch():
    """Some of each kind, with files that fail halfway through decoding between them."""
    names = ["orientation 1", "red for blue", "PNG with alpha", "grey", "orientation 6", "small"]
    cut = saved("astronaut.png")[:40_000] + END_OF_IMAGE
    files = [data for name in names for data in (SAMPLES[name](), cut)]
    return [*files, SAMPLES["spare bytes"](), saved("chelsea.png", size=(600, 400)), cut]


def test_the_pillow_path_is_decode_then_fit_and_fingerprint():
    data = SAMPLES["wide gamut"]()
    (ours,), picture = outcomes(new(None, [SQUARE, LANCZOS]), [data]), decode(data, side=512)
    assert verdict(ours) == verdict(picture)
    assert ours.fingerprint == fingerprint(picture.pixels)
    for square in (SQUARE, LANCZOS):
        np.testing.assert_array_equal(ours.squares[square], square.fit(picture))


def test_the_pillow_path_does_not_import_torch():
    code = (
        "import sys; from pixmill_models.decoding.preprocessing import new_preprocessor as new;"
        "new([], device=None, fingerprints=True, max_pixels=1); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@on_each_device
@pytest.mark.parametrize("name", RESIZED_ON_DEVICE)
def test_a_square_and_fingerprint_are_close_to_pillows(device, name, monkeypatch):
    (pillows,) = outcomes(new(None), [SAMPLES[name]()])
    monkeypatch.delattr(Square, "fit")
    (ours,) = outcomes(new(device), [SAMPLES[name]()])
    tensor = ours.squares[SQUARE]
    assert (tensor.shape, tensor.dtype, tensor.device.type) == ((224, 224, 3), torch.uint8, device)
    assert_close(ours, pillows)


@on_each_device
@pytest.mark.parametrize("name", FINISHED_BY_PILLOW)
def test_other_images_are_finished_by_pillow_and_only_moved(device, name):
    ours, pillows = (
        outcomes(new(path, [LANCZOS, SQUARE]), [SAMPLES[name]()])[0] for path in (device, None)
    )
    assert exactly(ours) == exactly(pillows)
    assert all(one.device.type == device and one.is_contiguous() for one in ours.squares.values())


@on_each_device
def test_several_squares_with_other_filters_are_close_to_pillows(device):
    squares = [LANCZOS, SQUARE, BICUBIC]
    files = [SAMPLES[name]() for name in ("orientation 7", "small", "huge")]
    files.append(bundled_photo("rocket.jpg").read_bytes())  # in Adobe RGB
    both = (outcomes(new(path, squares), files) for path in (device, None))
    for ours, pillows in zip(*both, strict=True):
        for square in squares:
            assert_close(ours, pillows, square)


@on_each_device
def test_the_most_that_the_device_shrinks_by_is_within_its_limits(device):
    square = Square(side=100, resample=Image.Resampling.BICUBIC)
    long = resampling.MOST_SHRINKING * square.side
    for size in ((long, 150), (150, long)):
        image = photo("coffee.png").resize(size)
        floats = resampling.as_floats([torch.tensor(np.ravel(image), device=device)], size)
        (ours,) = resampling.upright_bytes(resampling.resized(floats, square), orientation=1)
        expected = image.resize((square.side, square.side), square.resample)
        assert np.abs(ours.cpu().numpy().astype(int) - np.asarray(expected)).mean() < 0.5


@on_each_device
@pytest.mark.parametrize(
    "squares",
    [
        [SQUARE, Square(side=50, resample=Image.Resampling.NEAREST)],
        [Square(side=8, resample=Image.Resampling.BILINEAR)],
        [],
    ],
    ids=["another filter", "too small for a fingerprint", "none"],
)
def test_pillow_makes_the_squares_that_a_device_cannot(device, squares):
    ours, pillows = (outcomes(new(path, squares), [saved()] * 2) for path in (device, None))
    assert [*map(exactly, ours)] == [*map(exactly, pillows)]


@on_each_path
def test_fingerprints_are_made_only_if_asked_for(device):
    prepared = outcomes(new(device, fingerprints=False), [saved(), SAMPLES["tiny"]()])
    assert [one.fingerprint for one in prepared] == [None, None]


@on_each_device
def test_a_damaged_jpeg_gets_the_same_verdict_on_both_paths(device):
    files = damaged_jpegs() | {"empty": b"", "text": b"hello", "too large": saved(size=(2000, 600))}
    ours, pillows = (
        dict(zip(files, outcomes(new(path, max_pixels=10**6), files.values()), strict=True))
        for path in (device, None)
    )
    assert {name: verdict(ours[name]) for name in files} == {
        name: verdict(pillows[name]) for name in files
    }
    assert {ours[name] for name in files if "cut" in name} == {"truncated"}
    assert (ours["empty"], ours["too large"]) == ("not_an_image", "too_many_pixels")
    for name in files:
        if not isinstance(ours[name], str):
            assert np.abs(pixels(ours[name]).astype(int) - pixels(pillows[name])).mean() < 1.5


@on_each_device
def test_what_a_buffer_held_before_never_reaches_an_image(device, monkeypatch):
    files, reserve = [*mixed_batch(), *damaged_jpegs().values()], Staging.reserve

    def poisoned_with(value):
        def poisoning(staging, size):
            out = reserve(staging, size)
            out[:] = value
            return out

        monkeypatch.setattr(Staging, "reserve", poisoning)
        return [*map(exactly, outcomes(new(device), files))]

    assert poisoned_with(0) == poisoned_with(255)


@on_each_device
@pytest.mark.parametrize(
    ("limit", "value"),
    [("STAGING_BYTES", 2**24), ("STAGING_BYTES", 800_000), ("SQUARE_PIXELS_AT_ONCE", 1)],
)
def test_a_result_depends_neither_on_the_batch_nor_on_when_buffers_are_sent(
    device, limit, value, monkeypatch
):
    files = mixed_batch()
    alone = [exactly(outcomes(new(device), [data])[0]) for data in files]
    monkeypatch.setattr(device_path, limit, value)
    monkeypatch.setattr(resampling, "_PIXELS_CONVERTED_AT_ONCE", 1)
    preprocessor = new(device)
    first, second = outcomes(preprocessor, files), outcomes(preprocessor, files[::-1] * 2)
    assert [*map(exactly, first)] == alone
    assert [*map(exactly, second)] == alone[::-1] * 2
    assert preprocessor.finish() == []


def test_a_buffer_is_not_offered_again_until_its_copy_has_finished(monkeypatch):
    staging, being_copied, buffers = Staging("cpu", 8), set(), set()

    class Event:
        def __init__(self):
            self.address = address
            being_copied.add(address)

        def synchronize(self):
            being_copied.remove(self.address)

    monkeypatch.setattr(staging, "_record_event", Event)
    for _ in range(6):
        address = staging.reserve(8).ctypes.data
        assert address not in being_copied
        buffers.add(address)
        staging.commit(8)
        staging.send()
    assert len(buffers) == 2


@pytest.mark.cuda
def test_a_gpu_that_lags_behind_the_decoder_changes_no_result(monkeypatch):
    files = mixed_batch() * 3
    expected = [*map(exactly, outcomes(new("cuda"), files))]
    send = Staging.send

    def late(staging):
        torch.cuda._sleep(50_000_000)  # clock cycles: far longer than decoding takes
        return send(staging)

    monkeypatch.setattr(device_path, "STAGING_BYTES", 800_000)
    monkeypatch.setattr(Staging, "send", late)
    assert [*map(exactly, outcomes(new("cuda"), files))] == expected


@on_each_device
def test_threads_do_not_disturb_each_other(device):
    files = mixed_batch()
    expected = [*map(exactly, outcomes(new(device), files))]

    def rotated(by):
        return [*map(exactly, outcomes(new(device), files[by:] + files[:by]))]

    with ThreadPoolExecutor(3) as threads:
        for by, results in enumerate(threads.map(rotated, range(3))):
            assert results == expected[by:] + expected[:by]


@on_each_device
def test_a_fault_of_the_device_blames_no_file_and_fails_only_its_batch(device, monkeypatch):
    def fail(*_):
        raise RuntimeError("CUDA error")

    monkeypatch.setattr(device_path, "SQUARE_PIXELS_AT_ONCE", 1)
    preprocessor = new(device)
    expected = exactly(outcomes(preprocessor, [saved(orientation=3)])[0])
    with monkeypatch.context() as patch:
        patch.setattr(resampling, "resized", fail)
        preprocessor.add(saved())
        with pytest.raises(RuntimeError, match="CUDA error"):
            preprocessor.finish()
        assert preprocessor.finish() == []
        preprocessor.add(saved())
        with pytest.raises(RuntimeError, match="CUDA error"):
            preprocessor.add(saved())
    preprocessor.add(saved())
    with pytest.raises(RuntimeError, match="failed earlier"):
        preprocessor.finish()
    assert [*map(exactly, outcomes(preprocessor, [saved(orientation=3)]))] == [expected]


@on_each_path
def test_no_file_is_kept_after_it_is_added(device):
    preprocessor = new(device)
    for data in mixed_batch():
        file = np.frombuffer(data, np.uint8).copy()
        reference = weakref.ref(file)
        with suppress(BadImage):
            preprocessor.add(file)
        del file
        assert reference() is None


@on_each_device
def test_at_most_two_buffers_are_used_and_none_is_kept_between_batches(device, monkeypatch):
    arrays, reserve = [], Staging.reserve

    def watched(staging, size):
        out = reserve(staging, size)
        arrays.append((out.base.ctypes.data, weakref.ref(out.base)))
        return out

    monkeypatch.setattr(device_path, "STAGING_BYTES", 800_000)
    monkeypatch.setattr(Staging, "reserve", watched)
    preprocessor = new(device)
    outcomes(preprocessor, mixed_batch())
    assert len({address for address, _ in arrays}) == 2
    assert all(reference() is None for _, reference in arrays)


def samples_from_folder():
    """Every file under the folder that FORMAT_SAMPLES names, if it is set."""
    if not (folder := os.environ.get("FORMAT_SAMPLES")):
        return {}
    files = {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
    assert files, f"FORMAT_SAMPLES names {folder}, which has no files"
    return files


@pytest.mark.full
@on_each_device
def test_every_file_gets_the_same_verdict_and_nearly_the_same_vector_on_both_paths(device):
    files = {name: make() for name, make in SAMPLES.items()}
    for format in ("PNG", "WEBP", "HEIF", "AVIF", "TIFF", "GIF", "BMP"):
        photo("coffee.png").save(file := io.BytesIO(), format)
        files[format] = file.getvalue()
    views = io.BytesIO()
    photo("coffee.png").save(views, "MPO", save_all=True, append_images=[photo("chelsea.png")])
    files["several pictures"] = views.getvalue()
    files |= damaged_jpegs() | samples_from_folder()
    # Not int8, whose own rounding would hide how little the pixels differ.
    reference = load_backbone(device="cpu", precision="fp32")
    backbone = reference if device == "cpu" else load_backbone(device=device)

    cosines = {}
    for name, data in files.items():
        ours, pillows = (
            outcomes(new(path, [backbone.square]), [data])[0] for path in (device, None)
        )
        assert verdict(ours) == verdict(pillows), name
        if isinstance(ours, str):
            continue
        if backbone is reference and exactly(ours) == exactly(pillows):
            cosines[name] = 1.0  # the same pixels, and the network is slow on a CPU
        else:
            (vector,) = backbone.embed([ours.squares[backbone.square]])
            (expected,) = reference.embed([pillows.squares[backbone.square]])
            cosines[name] = float(vector @ expected)
    least = min(cosines, key=cosines.get)
    print(f"{len(files)} files, {len(cosines)} read; least cosine {cosines[least]:.4f} ({least})")
    assert cosines[least] >= 0.98, least
