"""The int8 graph against torch, on small networks of the real architecture."""

import numpy as np
import pytest

from harness.pictures import picture
from harness.small_models import save_small_backbone
from pixmill_models.backbone import load_backbone
from pixmill_models.checkpoints import BACKBONES, pin
from pixmill_models.decoding import decode
from pixmill_models.networks.siglip.torch_backbone import TorchSiglip
from pixmill_models.runtime.errors import ModelError
from pixmill_models.runtime.memory import in_parts


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PIXMILL_CACHE", str(tmp_path / "cache"))


def squares(backbone, count):
    return [backbone.square.fit(decode(picture(seed), side=32)) for seed in range(count)]


# The largest SigLIP's side is not a multiple of its patch either.
@pytest.mark.parametrize(("side", "patch"), [(32, 8), (45, 14)])
def test_another_checkpoint_of_the_family_gets_an_int8_path_that_agrees_with_torch(
    tmp_path, side, patch
):
    checkpoint = pin(str(save_small_backbone(tmp_path / "m", side=side, patch=patch)), BACKBONES)
    int8 = load_backbone(checkpoint, device="cpu")
    exact = load_backbone(checkpoint, device="cpu", precision="fp32")
    ours, theirs = int8.embed(squares(int8, 8)), exact.embed(squares(exact, 8))

    assert int8.name == exact.name
    assert (ours * theirs).sum(axis=1).min() > 0.995
    assert list((ours @ theirs.T).argmax(axis=1)) == list(range(8))


def test_half_precision_agrees_with_fp32(tmp_path):
    checkpoint = pin(str(save_small_backbone(tmp_path / "m")), BACKBONES)
    half, exact = (TorchSiglip(checkpoint, device="cpu", half=half) for half in (True, False))
    vectors = half.embed(squares(half, 4))
    assert vectors.dtype == np.float32
    assert (vectors * exact.embed(squares(exact, 4))).sum(axis=1).min() > 0.999


def test_weights_that_changed_in_their_folder_are_another_model(tmp_path):
    before = pin(str(save_small_backbone(tmp_path / "m", seed=1)), BACKBONES)
    after = pin(str(save_small_backbone(tmp_path / "m", seed=2)), BACKBONES)
    assert before.name != after.name
    with pytest.raises(ModelError, match="no longer those of"):
        load_backbone(before, device="cpu")


def test_a_batch_too_large_for_memory_is_done_in_parts_and_keeps_its_order():
    import torch

    def network(inputs):
        if len(inputs) > 2:
            raise torch.OutOfMemoryError
        return [-one for one in inputs]

    assert in_parts(network, range(7)) == [0, -1, -2, -3, -4, -5, -6]
    with pytest.raises(TypeError):
        in_parts(network, ["not", "numbers"])
