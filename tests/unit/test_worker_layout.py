"""How many processes a worker starts on a machine."""

import pytest

from pixmill.settings import Settings
from pixmill.stages import Queue
from pixmill.worker.layout import Machine, lay_out
from pixmill_models.runtime.devices import Gpu


@pytest.mark.parametrize(
    ("cores", "memory", "gpus", "expected"),
    [
        (2, 8, {}, {"analyze": 2, "caption": 1}),
        (4, 16, {"0": 15}, {"analyze-0": 2, "caption-0": 1}),
        (16, 128, {"0": 79}, {"analyze-0": 8, "caption-0": 4}),
        (16, 128, {"0": 22}, {"analyze-0": 3, "caption-0": 1}),
        (
            16,
            128,
            {"2": 80, "5": 8},
            {"analyze-2": 4, "analyze-5": 1, "caption-2": 2, "caption-5": 1},
        ),
    ],
)
def test_every_gpu_gets_its_own_pools_and_the_index_none(cores, memory, gpus, expected):
    gpus = [Gpu(name=name, uuid=name, memory=size * 2**30) for name, size in gpus.items()]
    machine = Machine(cores=cores, memory=memory * 2**30, gpus=gpus)
    pools = lay_out(
        Settings(processes=None), list(Queue), machine, worker="w", metrics="", folder="."
    )
    assert {pool.name: pool.processes for pool in pools} == expected | {"index": 1}
    assert [pool.device == "cuda" for pool in pools] == ["-" in pool.name for pool in pools]
