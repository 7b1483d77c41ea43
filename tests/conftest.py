import pytest
from hypothesis import settings

from harness.proxy import Proxy
from harness.rig import Fleet, Servers
from harness.small_models import prepared_backbone, save_small_captioner

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("CUDA PATH NOT TESTED: this machine has no GPU")


@pytest.fixture(scope="session")
def small_backbone(tmp_path_factory):
    return prepared_backbone(tmp_path_factory.mktemp("models") / "small-siglip")


@pytest.fixture(scope="session")
def small_captioner(tmp_path_factory):
    return save_small_captioner(tmp_path_factory.mktemp("models") / "small-smolvlm")


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("servers")) as running:
        yield running


@pytest.fixture(scope="session")
def small_settings(small_backbone):
    """A small backbone, no captions and short leases."""
    return {
        "backbone": small_backbone,
        "captions": False,
        "device": "cpu",
        "processes": 1,
        "lease_seconds": 3,
    }


@pytest.fixture
def new_fleet(tmp_path, small_settings):
    return lambda servers, **settings: Fleet(servers, tmp_path, **small_settings | settings)


@pytest.fixture(scope="module")
def module_fleet(servers, small_settings, tmp_path_factory):
    with Fleet(servers, tmp_path_factory.mktemp("fleet"), **small_settings) as made:
        made.app.redis.flushall()
        yield made


@pytest.fixture
def fleet(servers, new_fleet):
    with new_fleet(servers) as made:
        # The events of earlier tests' buckets.
        made.app.redis.flushall()
        yield made


@pytest.fixture
def breakable(tmp_path, new_fleet):
    """A fleet on servers of its own, which the test may kill."""
    with Servers(tmp_path / "servers") as own, new_fleet(own) as made:
        yield made


@pytest.fixture
def proxy(servers):
    with Proxy(servers.stack.address("minio")) as running:
        yield running
