"""`make chaos`: images go through random faults while others overwrite and delete them.

Then an audit of the two buckets must find nothing wrong. The seed fixes the images, the faults
and their order; where each one lands among the work is up to the machine.
"""

import argparse
import json
import random
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from botocore.exceptions import BotoCoreError, ClientError
from redis import RedisError

from harness.audit import audit, audit_index
from harness.damage import SPOILERS, back_up, no_events, restore, spoiled
from harness.pictures import picture
from harness.proxy import SLOW_DOWN, Proxy
from harness.rig import Fleet, Servers, eventually
from harness.small_models import prepared_backbone, save_small_captioner
from pixmill.errors import PixmillError
from pixmill_models.backbone import load_backbone
from pixmill_models.checkpoints import BACKBONES, pin
from pixmill_models.decoding import decode

RECOVERY = {"lease_seconds": 4, "listing_interval": 20}
# Leases that never lapse, and no listing.
NO_RECOVERY = {"lease_seconds": 10**6, "NO_LISTING": 1}
NAMES = ["{}.jpg", "album {}/a+b%20.jpg", "写真/{}.png", "{}.json/x.jpg", "long/{}" + "n" * 245]


class Users(threading.Thread):
    """Upload `images` distinct keys as the faults go by, and overwrite and delete earlier ones."""

    def __init__(self, fleet, images, seed):
        super().__init__(daemon=True)
        self.fleet, self.images, self.chance = fleet, images, random.Random(seed)
        self.allowed = threading.Semaphore(0)
        self.done = Counter()

    def run(self):
        keys = []
        for number in range(self.images):
            self.allowed.acquire()
            keys.append(self.chance.choices(NAMES, [90, 3, 3, 2, 2])[0].format(number))
            self.insist("uploads", self.fleet.put, keys[-1], self.content())
            # Mostly a recent key, which a worker may have in hand.
            earlier = self.chance.choice(keys[-30:] if self.chance.random() < 0.6 else keys)
            luck = self.chance.random()
            if luck < 0.10:
                self.insist("overwrites", self.fleet.put, earlier, self.content())
            elif luck < 0.15:
                self.insist("deletes", self.fleet.delete, earlier)

    def content(self):
        seed, luck = self.chance.getrandbits(48), self.chance.random()
        if luck < 0.01:
            return b"not an image %d" % seed
        return picture(seed, mark="crash" if luck < 0.0105 else None)

    def insist(self, name, call, *arguments):
        while True:
            try:
                call(*arguments)
            except (BotoCoreError, ClientError):
                time.sleep(0.2)
            else:
                self.done[name] += 1
                return


class Faults:
    """Each public method causes one fault, and ends it as an operator or the system would."""

    def __init__(self, fleet, proxy, seed):
        self._fleet, self._proxy, self._chance = fleet, proxy, random.Random(seed)
        self._dispatchers = [self._dispatcher()]
        self._workers = [self._worker(), self._worker()]
        self._backup = {}

    def _dispatcher(self):
        return self._fleet.dispatcher(**self._fleet.faults)

    def _worker(self):
        return self._fleet.worker("analyze,index", wait=False, AWS_ENDPOINT_URL=self._proxy.url)

    def _any_worker(self):
        return self._workers.pop(self._chance.randrange(2))

    def kill_worker(self):
        self._any_worker().kill()
        self._workers.append(self._worker())

    def kill_worker_process(self):
        for member in self._chance.choice(self._workers).family():
            with suppress(psutil.Error):
                if "spawn_main" in " ".join(member.cmdline()):
                    member.send_signal(signal.SIGKILL)

    def terminate_worker(self):
        self._any_worker().terminate()
        self._workers.append(self._worker())

    def freeze_worker(self):
        sleeper = self._chance.choice(self._workers)
        sleeper.freeze()
        time.sleep(RECOVERY["lease_seconds"] + 2)
        sleeper.thaw()

    def kill_dispatchers(self):
        while self._dispatchers:
            self._dispatchers.pop().kill()
        self._dispatchers.append(self._dispatcher())

    def second_dispatcher(self):
        self._dispatchers.append(self._dispatcher())
        if len(self._dispatchers) > 2:
            self._dispatchers.pop(0).kill()

    def kill_redis(self):
        self._restart("redis")

    def kill_storage(self):
        self._restart("minio")

    def _restart(self, name):
        self._fleet.servers.kill(name)
        time.sleep(self._chance.uniform(0.5, 3))
        self._fleet.servers.start(name)

    def wipe_redis(self):
        self._fleet.app.redis.flushall()

    def lose_events(self):
        for _ in range(200):
            self._fleet.app.redis.delete(self._fleet.app.settings.events_key)
            time.sleep(0.01)

    def replay_events(self):
        """Late, twice, backwards, and with nonsense among them."""
        redis, key = self._fleet.app.redis, self._fleet.app.settings.events_key
        seen = []
        for _ in range(100):
            seen += redis.lrange(key, 0, 1)
            time.sleep(0.02)
        redis.rpush(key, b"\xff", *reversed(seen), '[{"Event": [{}]}]', *seen)

    def spoil_records(self):
        fleet = self._fleet
        for name, body in self._sample(fleet.results, "records/", len(SPOILERS)).items():
            # Unless it is a failure's, or is spoiled already.
            with suppress(KeyError, ValueError):
                body = spoiled(json.loads(body), self._chance.choice(sorted(SPOILERS)))
                restore(fleet, fleet.results, {name: body})

    def restore_results(self):
        """An old backup is copied over the results bucket, with the config and the index."""
        if not self._backup:
            self._back_up_results()
            time.sleep(3)
        backup = self._backup
        self._back_up_results()
        restore(self._fleet, self._fleet.results, backup)

    def _back_up_results(self):
        fleet = self._fleet
        self._backup = self._sample(fleet.results, "records/", 500)
        for prefix in ("config/", "index/", "widths/"):
            self._backup |= back_up(fleet, fleet.results, prefix)

    def lose_and_restore_images(self):
        """A third of them vanish with no event, until a listing has noticed."""
        fleet = self._fleet
        backup = self._sample(fleet.images, "", len(fleet.listing(fleet.images)) // 3)
        with no_events(fleet):
            for key in backup:
                fleet.delete(key)
            fleet.app.ledger.call_for_listing()
            with suppress(AssertionError):
                eventually(lambda: fleet.status().missing >= len(backup) // 2, seconds=15)
            restore(fleet, fleet.images, backup)

    def _sample(self, bucket, prefix, most):
        keys = sorted(self._fleet.listing(bucket, prefix))
        return back_up(self._fleet, bucket, keys=self._chance.sample(keys, min(most, len(keys))))

    def storage_503(self):
        self._meddle(lambda _: random.random() < 0.6 and SLOW_DOWN)

    def storage_slow(self):
        self._meddle(lambda _: time.sleep(random.uniform(0, 3)))

    def _meddle(self, how):
        self._proxy.meddle = how
        time.sleep(4)
        self._proxy.meddle = lambda _: None


def plan_faults(count, seed):
    kinds = sorted(name for name in vars(Faults) if not name.startswith("_"))
    plan = (kinds * count)[:count]
    random.Random(seed).shuffle(plan)
    return plan


def run_chaos(folder, *, images, faults, seed, recovery=True, captions=False):
    """Returns what the audit finds wrong."""
    backbone_folder = prepared_backbone(folder / "small-siglip")
    backbone = load_backbone(pin(str(backbone_folder), BACKBONES), device="cpu", threads=1)
    settings = {"backbone": backbone_folder, "captions": captions, "device": "cpu", "processes": 1}
    if captions:
        settings["captioner"] = save_small_captioner(folder / "small-smolvlm")
    with (
        Servers(folder / "servers") as servers,
        Proxy(servers.stack.address("minio"), keep=False) as proxy,
        Fleet(servers, folder, **settings | (RECOVERY if recovery else NO_RECOVERY)) as fleet,
    ):
        troubles, users = Faults(fleet, proxy, seed), Users(fleet, images, seed)
        if captions:
            fleet.worker("caption")
        users.start()
        for number, name in enumerate(plan_faults(faults, seed), start=1):
            users.allowed.release(images // faults + 1)
            time.sleep(0.5)
            getattr(troubles, name)()
            eventually(lambda: users.done["uploads"] >= images * number // faults, seconds=300)  # noqa: B023
            _let_work_flow(fleet)
            print(f"{number:3} {name:20} {_counts(fleet)}", flush=True)
        users.join()
        _wait_for_quiet(fleet, recovery)
        # What users deleted while many images were lost is rightly held back with those.
        if recovery and fleet.json("prune", "--yes")["images"]:
            fleet.json("status", "--wait")

        print(f"Users made {dict(users.done)}. The ledger says {_counts(fleet)}.")
        side = backbone.square.side
        embed = lambda data: backbone.embed([backbone.square.fit(decode(data, side=side))])[0]  # noqa: E731
        return audit(fleet, captions=captions, embed=embed) + audit_index(fleet)


def _counts(fleet):
    try:
        return fleet.status().model_dump(
            include={"pending", "done", "failed", "skipped", "missing"}
        )
    except (RedisError, PixmillError) as error:
        return error


def _let_work_flow(fleet):
    """Give the fleet a while to catch up, so that the next fault meets it at work."""
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        with suppress(RedisError, PixmillError):
            if fleet.status().pending < 100:
                return
        time.sleep(0.2)


def _wait_for_quiet(fleet, recovery):
    """Nothing is nudged: wait until nothing has changed for longer than the listing's interval."""
    last, since = None, time.monotonic()
    quiet = 3 * RECOVERY["listing_interval"] if recovery else 15
    while time.monotonic() - since < quiet:
        if (
            now := (_counts(fleet), fleet.app.ledger.outcomes(), fleet.app.index_queue.size()[0])
        ) != last:
            last, since = now, time.monotonic()
        time.sleep(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--faults", type=int, default=48)
    parser.add_argument("--recovery", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--captions", action=argparse.BooleanOptionalAction, default=False)
    with TemporaryDirectory(prefix="pixmill-chaos-") as folder:
        problems = run_chaos(Path(folder), **vars(parser.parse_args()))
    kinds = Counter(problem.partition(":")[0] for problem in problems)
    print(*problems[:20], f"The audit found {dict(kinds) or 'nothing wrong'}.", sep="\n")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
