"""The torch backbone against transformers: on CPU tensors, and on a GPU where there is one."""

import json
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from harness.small_models import (
    blotches,
    one_torch_thread,
    roughen,
    save_random_tower,
    save_small_backbone,
)
from pixmill_models.checkpoints import BACKBONES, SIGLIP2, pin
from pixmill_models.decoding import decode
from pixmill_models.networks.shapes import FixedShapes
from pixmill_models.networks.siglip.torch_backbone import TorchSiglip
from pixmill_models.networks.tensors import to_input
from pixmill_models.runtime.errors import ModelError
from pixmill_models.runtime.memory import sizes_within
from pixmill_models.samples import sample_photos

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)
SHAPES = {
    "plain": {},
    # As so400m: heads of 72, and a side that is not a multiple of the patch.
    "odd and sharded": {"side": 45, "patch": 14, "hidden_size": 144, "shard": "300KB"},
    "other activation": {"hidden_act": "quick_gelu", "layer_norm_eps": 0.01},
}


def pinned(folder):
    return pin(str(folder), BACKBONES)


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    with one_torch_thread():
        yield


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return pinned(roughen(save_small_backbone(tmp_path_factory.mktemp("siglip"))))


def by_transformers(checkpoint, pixels):
    from transformers import SiglipVisionModel

    from pixmill_models.networks.pretrained import load_network

    tower = load_network(SiglipVisionModel, checkpoint)
    pooled = tower(pixel_values=to_input(pixels, device="cpu")).pooler_output
    return torch.nn.functional.normalize(pooled, dim=1).numpy()


@on_each_device
@pytest.mark.parametrize("shape", SHAPES)
def test_vectors_are_those_of_transformers(device, shape, tmp_path):
    checkpoint = pinned(roughen(save_small_backbone(tmp_path, **SHAPES[shape])))
    exact, half = (TorchSiglip(checkpoint, device=device, half=half) for half in (False, True))
    pixels = blotches(11, exact.square.side)
    theirs = by_transformers(checkpoint, pixels)

    np.testing.assert_allclose(exact.embed(pixels), theirs, atol=2e-5)
    assert (half.embed(pixels) * theirs).sum(axis=1).min() > 0.999
    assert exact.has_graphs is half.has_graphs is (device == "cuda")


@pytest.mark.full
@on_each_device
def test_a_random_tower_of_full_size_agrees_with_transformers(device, tmp_path):
    layers = 12 if device == "cuda" else 1
    checkpoint = pinned(save_random_tower(tmp_path, num_hidden_layers=layers))
    pixels = blotches(12, 224)
    ours = TorchSiglip(checkpoint, device=device, half=device == "cuda").embed(pixels)
    cosines = ours @ by_transformers(checkpoint, pixels).T
    assert cosines.diagonal().min() > 0.9995
    assert list(cosines.argmax(axis=1)) == list(range(12))


@pytest.mark.full
@on_each_device
def test_the_default_backbone_agrees_with_transformers(device):
    backbone = TorchSiglip(SIGLIP2, device=device, half=device == "cuda")
    pixels = [backbone.square.fit(decode(x.read_bytes(), side=224)) for x in sample_photos()[:4]]
    assert (backbone.embed(pixels) * by_transformers(SIGLIP2, pixels)).sum(axis=1).min() > 0.9995


@on_each_device
def test_any_number_of_arrays_and_tensors_may_come_from_any_thread(device, small):
    backbone = TorchSiglip(small, device=device, half=False)
    pixels = blotches(backbone.batch_size + 3, 32)
    mixed = [torch.from_numpy(x).to(device) if n % 3 else x for n, x in enumerate(pixels)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda start: backbone.embed(mixed[start:]), range(8)))

    alone = np.concatenate([backbone.embed([one]) for one in pixels])
    for start, vectors in enumerate(found):
        np.testing.assert_allclose(vectors, alone[start:], atol=1e-5)
    assert backbone.embed([]).shape == (0, 32)
    with pytest.raises(ValueError, match=r"shape \(32, 32, 3\), not \(40, 40, 3\)"):
        backbone.embed(blotches(1, 40))


@pytest.mark.cuda
def test_graphs_are_recorded_while_other_threads_use_the_gpu(small):
    from pixmill_models.networks.cuda import wait_for_device

    def keep_busy():
        with torch.cuda.stream(torch.cuda.Stream()):
            while not recording.done():
                moved = torch.ones(2**20, pin_memory=True).to("cuda", non_blocking=True)
                total = moved.sum().to("cpu", non_blocking=True)
                wait_for_device("cuda")
                assert total == 2**20

    backbone, pixels = TorchSiglip(small, device="cuda", half=False), blotches(5, 32)
    with ThreadPoolExecutor(4) as threads:
        recording = threads.submit(backbone.embed, pixels)
        for busy in [threads.submit(keep_busy) for _ in range(3)]:
            busy.result()
    assert backbone.has_graphs
    np.testing.assert_allclose(recording.result(), by_transformers(small, pixels), atol=2e-5)


@on_each_device
def test_the_network_sees_only_fixed_shapes_and_padding_changes_no_row(device):
    shapes = set()

    def network(pixels):
        shapes.add(len(pixels))
        return [pixels.float().mean(dim=(1, 2, 3))]

    fixed = FixedShapes(network, side=2, sizes=[1, 4, 8], device=device)
    for count in (7, 1, 3, 19):
        rows = [np.full((2, 2, 3), count + n, np.uint8) for n in range(count)]
        means = [round(mean) for (group,) in fixed.run(rows) for mean in group.tolist()]
        assert means == list(range(count, 2 * count))
    assert (shapes, fixed.has_graphs) == ({1, 4, 8}, device == "cuda")


def test_the_batch_size_follows_the_memory():
    budgets = (0, 1e8, 4e8, 8e9)
    largest = [max(sizes_within([1, 16, 96, 128], one, bytes_each=4 * 10**6)) for one in budgets]
    assert largest == [1, 16, 96, 128]


@on_each_device
def test_a_backbone_is_freed_as_soon_as_it_is_dropped(device, small):
    backbone = TorchSiglip(small, device=device, half=False)
    backbone.embed(blotches(1, 32))
    dropped = weakref.ref(backbone)
    del backbone
    assert dropped() is None


def cut_short(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["vision_model.head.probe"]
    save_file(weights, folder / "model.safetensors")


def widen(folder):
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"]["intermediate_size"] += 1
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut_short, "Cannot load"),
        (drop_a_weight, "lacks the weight vision_model.head.probe"),
        (widen, r"fc1.weight has the shape \(64, 32\)"),
    ],
)
def test_a_damaged_checkpoint_is_a_model_error(damage, message, tmp_path):
    damage(save_small_backbone(tmp_path))
    with pytest.raises(ModelError, match=message):
        TorchSiglip(pinned(tmp_path), device="cpu", half=False)


@pytest.mark.full
def test_with_a_warm_cache_no_default_model_imports_transformers():
    code = """if True:
        import sys
        from pixmill_models import backbone, captioner, tagger
        backbone.load_backbone(precision="fp32").with_tags(tagger.WordTagger())
        captioner.load_captioner()
        print("transformers" in sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
