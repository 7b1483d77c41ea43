"""Redis answers, but is full, cannot save or is no longer the primary. And its URL's options."""

import pytest

from harness.audit import audit
from harness.forwarder import Forwarder
from harness.pictures import picture
from harness.rig import Servers, eventually

pytestmark = pytest.mark.full


def put_many(fleet, seeds):
    for seed in seeds:
        fleet.put(f"{seed}.jpg", picture(seed))


def test_a_full_redis_is_named_and_what_was_uploaded_meanwhile_is_found(breakable):
    fleet, redis = breakable, breakable.app.redis
    fleet.dispatcher()
    fleet.worker()
    put_many(fleet, [0])
    fleet.wait_for_counts(done=1)

    redis.config_set("maxmemory", 1)
    put_many(fleet, range(1, 21))
    waiting = fleet.start("status", "--wait")
    eventually(lambda: "Redis is full" in waiting.log.read_text(), what=waiting.log.read_text)
    assert "Redis is full" in fleet.cli("doctor").stdout
    redis.config_set("maxmemory", 0)
    assert waiting.process.wait(60) == 0
    assert "0 pending, 21 done" in waiting.log.read_text()

    # Too briefly for any write of the fleet's own to be refused.
    fleet.processes[0].freeze()
    redis.config_set("maxmemory", 1)
    put_many(fleet, [21])
    redis.config_set("maxmemory", 0)
    fleet.processes[0].thaw()
    fleet.wait_for_counts(done=22)
    assert audit(fleet) == []


def test_a_redis_that_cannot_write_to_its_disk_is_named(breakable):
    fleet, redis = breakable, breakable.app.redis
    fleet.dispatcher()
    fleet.worker()
    fleet.wait_for_counts()
    (obstacle := fleet.servers.home.data("redis") / "dump.rdb").mkdir()
    redis.config_set("save", "3600 1")
    eventually(lambda: redis.info("persistence")["aof_rewrite_in_progress"] == 0)
    redis.bgsave()
    eventually(lambda: redis.info("persistence")["rdb_last_bgsave_status"] == "err")

    put_many(fleet, range(3))
    for command in ("status", "doctor", "retry", "pause"):
        result = fleet.cli(command)
        assert "Cannot reach" not in result.stdout + result.stderr
        assert command == "retry" or "Is that disk full?" in result.stdout + result.stderr
    obstacle.rmdir()
    redis.config_set("save", "")
    fleet.json("resume")
    fleet.wait_for_counts(done=3)


def test_the_fleet_follows_a_failover_that_leaves_the_old_primary_up(breakable, tmp_path):
    fleet, old, spare = breakable, breakable.servers.stack, Servers(tmp_path / "spare")
    spare.stack = spare.stack.model_copy(update={"redis_password": old.redis_password})
    spare.start("redis")
    new_port, old_port = spare.stack.ports["redis"], old.ports["redis"]
    with Forwarder(old_port) as name:
        try:
            fleet.set(redis_url=f"redis://:{old.redis_password}@{name.address}/0")
            fleet.dispatcher(listing_interval=1)
            worker = fleet.worker("analyze,index")
            put_many(fleet, [0])
            fleet.wait_for_counts(done=1)

            name.port = new_port
            # It never reaches its new primary, so what is read from it stays as it was.
            fleet.app.redis.replicaof("127.0.0.1", new_port)
            fleet.app.redis.close()
            fleet.app = fleet.open_app()
            put_many(fleet, range(1, 4))
            fleet.wait_for_counts(done=4)
            eventually(lambda: len(fleet.json("search", "--weak", "cat")) == 4, what=fleet.logs)
            assert "Restarting it" not in worker.log.read_text()
        finally:
            spare.kill("redis")


def test_ordinary_options_in_the_url_work_and_a_bad_one_is_named(fleet):
    plain = fleet.variables["PIXMILL_REDIS_URL"].removesuffix("/0")
    options = "db=0&protocol=2&socket_timeout=1&health_check_interval=30&client_name=x"
    fleet.set(redis_url=f"{plain}?{options}&retry_on_timeout=true&decode_responses=")
    fleet.dispatcher()
    fleet.worker("analyze,index")
    put_many(fleet, [0])
    fleet.wait_for_counts(done=1)
    assert "Redis" not in fleet.logs()

    for bad in ("nonsense=1", "socket_timeout=soon", "protocol=9"):
        result = fleet.cli("status", redis_url=f"{plain}?{bad}")
        (line,) = result.stderr.splitlines()
        assert (result.returncode, "PIXMILL_REDIS_URL" in line) == (1, True)
