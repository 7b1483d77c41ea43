import numpy as np
import pytest

from harness.small_models import save_small_backbone
from pixmill_models.checkpoints import BACKBONES, pin
from pixmill_models.networks.siglip.query import QueryEncoder
from pixmill_models.networks.siglip.text import text_vectors

TEXTS = ["a cat", "Two DOGS on a beach", "x" * 500, "é 猫"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_query_gets_the_vector_that_transformers_gives_it(tmp_path, monkeypatch, dtype):
    from transformers import SiglipModel

    monkeypatch.setenv("PIXMILL_CACHE", str(tmp_path / "cache"))
    folder = save_small_backbone(tmp_path / "model")
    SiglipModel.from_pretrained(folder, dtype=dtype).save_pretrained(tmp_path / "cast")
    (tmp_path / "cast/model.safetensors").replace(folder / "model.safetensors")
    checkpoint = pin(str(folder), BACKBONES)

    ours = np.stack([QueryEncoder(checkpoint).encode(text) for text in TEXTS])
    np.testing.assert_allclose(ours, text_vectors(checkpoint, TEXTS), atol=1e-5)
