"""What can be checked without a GPU about the calls that are recorded as CUDA graphs."""

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

from harness.small_models import blotches, one_torch_thread
from pixmill_models.backbone import load_backbone
from pixmill_models.captioner import load_captioner
from pixmill_models.checkpoints import BACKBONES, CAPTIONERS, pin
from pixmill_models.networks.cuda import Graphs
from pixmill_models.tagger import WordTagger

# These read a value from the device or copy one to it, which a recording does not allow.
UNRECORDABLE = {"item", "_local_scalar_dense", "is_nonzero", "nonzero", "lift_fresh"}


@pytest.fixture
def operators(monkeypatch):
    """The names of those that run inside a graph."""
    names, run = set(), Graphs.run

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            names.add(operator.overloadpacket.__name__)
            return operator(*args, **kwargs or {})

    def noting(graphs, key):
        with Noting():
            return run(graphs, key)

    monkeypatch.setattr(Graphs, "run", noting)
    with one_torch_thread():
        yield names


def test_vectors_and_tags_need_nothing_from_the_cpu(small_backbone, operators):
    checkpoint = pin(str(small_backbone), BACKBONES)
    backbone = load_backbone(checkpoint, device="cpu", precision="fp32")
    backbone.with_tags(WordTagger(backbone=checkpoint))(blotches(2, backbone.square.side))
    assert "argmax" in operators
    assert not operators & UNRECORDABLE


def test_seeing_and_writing_need_nothing_from_the_cpu(small_captioner, operators):
    checkpoint = pin(str(small_captioner), CAPTIONERS)
    captioner = load_captioner(checkpoint, device="cpu", precision="fp32")
    captioner.caption(blotches(1, captioner.square.side))
    assert "argmax" in operators
    assert not operators & UNRECORDABLE
