"""When a pool counts as stuck."""

import pytest

from pixmill.worker import layout
from pixmill.worker.health import PoolHealth
from pixmill.worker.heartbeat import Heartbeat


def heartbeat(time, *, since=0, loading=False, busy=False):
    return Heartbeat(time=time, since=since, is_loading=loading, is_busy=busy)


def stuck_after(heartbeats, messages):
    """Seconds, or None if it is not within an hour."""
    health = PoolHealth(stall_seconds=60, time_limit=180)
    for now in range(1, 3600):
        health.check(heartbeats(now), messages=messages(now), now=now)
        if health.is_stuck:
            return now
    return None


@pytest.mark.parametrize(
    ("heartbeats", "messages"),
    [
        pytest.param(lambda now: [heartbeat(now)], 0, id="idle"),
        pytest.param(lambda now: [heartbeat(now, since=now - now % 3)], 5, id="taking batches"),
        pytest.param(
            lambda now: [heartbeat(now, since=now - now % 170, busy=True)], 5, id="long ones"
        ),
        pytest.param(lambda now: [heartbeat(now, loading=True)], 5, id="loading"),
        pytest.param(lambda now: [heartbeat(0, loading=True)], 5, id="loading, and silent"),
        pytest.param(lambda now: [] if now < 100 else [heartbeat(now)], 0, id="slow to start"),
    ],
)
def test_a_pool_that_is_not_at_fault_is_never_stuck(heartbeats, messages):
    assert stuck_after(heartbeats, lambda _: messages) is None


@pytest.mark.parametrize(
    ("heartbeats", "messages", "seconds"),
    [
        pytest.param(lambda now: [heartbeat(now)], 1, 60, id="free, and not consuming"),
        pytest.param(lambda now: [heartbeat(0)], 0, 67, id="silent"),
        pytest.param(lambda now: [heartbeat(now, busy=True)], 0, 239, id="past the time limit"),
        pytest.param(lambda now: [], 0, 180, id="no process"),
    ],
)
def test_a_pool_that_stops_consuming_is_stuck(heartbeats, messages, seconds):
    assert stuck_after(heartbeats, lambda _: messages) == seconds


def test_other_workers_that_empty_the_queue_now_and_then_do_not_hide_a_stall():
    assert stuck_after(lambda now: [heartbeat(now)], lambda now: now % 10) == 74


@pytest.mark.parametrize(("text", "is_limited"), [("1000000\n", True), ("max\n", False)])
def test_a_worker_knows_its_containers_memory(tmp_path, monkeypatch, text, is_limited):
    (tmp_path / "memory.max").write_text(text)
    monkeypatch.setattr(layout, "MEMORY_LIMITS", [tmp_path / "memory.max", tmp_path / "absent"])
    assert (layout.Machine.this(gpus=[]).memory == 1_000_000) is is_limited
