"""Decoding and embedding on a device: on CPU tensors always, and on a GPU where there is one.

Nothing here needs a server or a download.
"""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from harness.small_models import save_random_tower
from pixmill.settings import Settings
from pixmill.stages import Queue
from pixmill.worker.layout import Machine, lay_out
from pixmill_models.checkpoints import BACKBONES, pin
from pixmill_models.decoding import decode
from pixmill_models.decoding.plain import plain_jpeg
from pixmill_models.duplicates.copies import are_copies
from pixmill_models.duplicates.fingerprints import fingerprint
from pixmill_models.formats import MAX_PIXELS
from pixmill_models.networks.gpu.decoder import DeviceDecoder
from pixmill_models.networks.gpu.overlap import one_ahead
from pixmill_models.networks.gpu.shapes import FixedShapes, sizes_within
from pixmill_models.networks.siglip.eager import EagerSiglip
from pixmill_models.pixels import Square
from pixmill_models.runtime.devices import Gpu
from pixmill_models.samples import bundled_photo

# The decoder hides this notice itself, and pytest brings it back.
pytestmark = pytest.mark.filterwarnings("ignore:The image decoding and encoding")

SQUARE = Square(side=224, resample=Image.Resampling.BILINEAR)
on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)


def saved(name="coffee.png", *, mode="RGB", size=None, orientation=1, format="JPEG", **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    exif.get_ifd(0x8769)[0x9003] = "2014:07:12 18:03:11"
    with Image.open(bundled_photo(name)) as photo:
        image = photo.convert(mode).resize(size or photo.size)
    image.save(file, format, exif=exif, **{"quality": 90} | options)
    return file.getvalue()


def plain(data):
    return plain_jpeg(data, max_pixels=MAX_PIXELS)


def on_cpu(data):
    return SQUARE.fit(decode(data, side=SQUARE.side))


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PLAIN = [
    *(saved(orientation=orientation) for orientation in range(1, 9)),
    saved("chelsea.png", subsampling=0, icc_profile=SRGB),
    saved("astronaut.png", subsampling=1, size=(3001, 2003), orientation=6),
    saved("astronaut.png", mode="L"),
    saved(size=(90, 61)),
]


@on_each_device
def test_orientation_colour_facts_and_fingerprint_are_those_of_the_cpu_path(device, monkeypatch):
    monkeypatch.setattr("pixmill_models.networks.gpu.decoder.PIXELS_AT_ONCE", 800_000)
    jpegs = [plain(data) for data in PLAIN]
    for data, jpeg, decoded in zip(
        PLAIN, jpegs, DeviceDecoder(SQUARE, device).decode(jpegs), strict=True
    ):
        picture = decode(data, side=SQUARE.side)
        difference = decoded.pixels.cpu().numpy().astype(int) - SQUARE.fit(picture)
        assert np.abs(difference).mean() < 4
        assert np.abs(difference.mean(axis=(0, 1))).max() < 1
        for fact in ("format", "width", "height", "taken_at"):
            assert getattr(jpeg, fact) == getattr(picture, fact)
        prints = (decoded.fingerprint, fingerprint(picture.pixels))
        assert are_copies(*(np.frombuffer(one, np.uint8)[None] for one in prints), np.array([4000]))


def test_other_formats_and_odd_or_damaged_jpegs_are_left_to_the_cpu():
    whole = saved()
    odd = {
        "png": saved(format="PNG"),
        "progressive": saved(progressive=True),
        "cmyk": saved(mode="CMYK"),
        "stored as rgb": saved(keep_rgb=True, subsampling=0),
        "adobe rgb": bundled_photo("rocket.jpg").read_bytes(),
        "tiny": saved(size=(8, 8)),
        "cut short": whole[:-2000],
        "with a hole": whole[:9000] + bytes(4096) + whole[13096:],
        "run into another": whole[:9000] + whole,
        "no picture": whole[:200],
    }
    assert [name for name, data in odd.items() if plain(data)] == []
    assert plain_jpeg(whole, max_pixels=1000) is None


@on_each_device
def test_a_file_that_the_device_refuses_spoils_no_other(device):
    images = [plain(data) for data in PLAIN[:5]] + [on_cpu(PLAIN[8])]
    decoder = DeviceDecoder(SQUARE, device)
    before = decoder.decode(images)
    images[3].stream[2:] = b"no longer a JPEG"
    after = decoder.decode(images)
    assert [number for number, one in enumerate(after) if one is None] == [3]
    assert all(torch.equal(a.pixels, b.pixels) for a, b in zip(after, before, strict=True) if a)
    np.testing.assert_array_equal(after[5].pixels.cpu(), images[5])


@on_each_device
def test_the_network_sees_only_fixed_shapes_and_padding_changes_no_row(device):
    shapes = set()

    def network(pixels):
        shapes.add(len(pixels))
        return pixels.float().mean(dim=(1, 2))

    run = FixedShapes(network, side=2, sizes=[1, 4, 8], device=device)
    for count in (7, 1, 3, 19):
        rows = [
            torch.full((2, 2, 3), count + n, dtype=torch.uint8, device=device) for n in range(count)
        ]
        assert run(rows)[:, 0].tolist() == list(range(count, 2 * count))
    assert (shapes, run.has_graphs) == ({1, 4, 8}, device == "cuda")


@on_each_device
def test_vectors_from_jpeg_bytes_agree_with_fp32_on_the_cpu(device, tmp_path):
    layers = 12 if device == "cuda" else 1
    checkpoint = pin(str(save_random_tower(tmp_path, num_hidden_layers=layers)), BACKBONES)
    exact = EagerSiglip(checkpoint, device="cpu", half=False).embed([*map(on_cpu, PLAIN)])
    backbone = EagerSiglip(checkpoint, device=device, half=device == "cuda")
    decoder = DeviceDecoder(backbone.square, device)
    assert backbone.has_graphs is (device == "cuda")

    groups = (decoder.decode([*map(plain, PLAIN[at : at + 5])]) for at in range(0, len(PLAIN), 5))
    ours = np.concatenate([backbone.embed([x.pixels for x in one]) for one in one_ahead(groups)])
    assert (ours * exact).sum(axis=1).min() > 0.995
    assert list((ours @ exact.T).argmax(axis=1)) == list(range(len(PLAIN)))


def test_the_batch_size_follows_free_memory():
    largest = [max(sizes_within(free, bytes_each=4 * 10**6)) for free in (0, 1e9, 4e9, 80e9)]
    assert largest == [1, 16, 96, 128]


def test_one_worker_gives_every_gpu_its_own_pools_and_the_index_none():
    gpus = [Gpu(name="2", uuid="a", memory=80 * 2**30), Gpu(name="5", uuid="b", memory=8 * 2**30)]
    machine = Machine(cores=16, memory=128 * 2**30, gpus=gpus)
    pools = lay_out(
        Settings(processes=None), list(Queue), machine, worker="w", metrics="", folder="."
    )
    assert {pool.name: (pool.device, pool.processes) for pool in pools} == {
        "analyze-2": ("cuda", 8),
        "analyze-5": ("cuda", 1),
        "caption-2": ("cuda", 1),
        "caption-5": ("cuda", 1),
        "index": ("cpu", 1),
    }
