"""A worker's warm start and peak memory with both default models, and the start of a command."""

import time
from argparse import Namespace
from itertools import islice

from benchmarks.bench import done, new_fleet, spread
from benchmarks.photos import camera_jpegs
from harness.rig import eventually
from pixmill_models.backbone import load_backbone
from pixmill_models.captioner import load_captioner
from pixmill_models.tagger import WordTagger

IMAGES = 8


def run(options: Namespace) -> None:
    load_backbone(device="cpu"), load_captioner(device="cpu"), WordTagger()
    jpegs, starts, peaks = list(islice(camera_jpegs(options.images), IMAGES)), [], []
    with new_fleet(events=True, captions=True) as fleet:
        fleet.dispatcher()
        for number in range(options.rounds):
            for n, jpeg in enumerate(jpegs):
                fleet.put(f"{number}/{n}.jpg", jpeg)
            before, started = fleet.outcomes().get("done", 0), time.monotonic()
            worker = fleet.start("worker")
            eventually(lambda: fleet.outcomes().get("done", 0) > before)  # noqa: B023
            starts.append(time.monotonic() - started)
            resident = []
            while done(fleet) < IMAGES * (number + 1):
                assert time.monotonic() - started < 600, fleet.logs()
                resident.append(sum(one.memory_info().rss for one in worker.family()))
                time.sleep(0.1)
            peaks.append(max(resident) / 1e9)
            worker.terminate()
        print(f"  from `pixmill worker` to its first record  {spread(starts)} s")
        print(f"  most resident in all its processes at once {spread(peaks)} GB")

        for command in ("--help", "status"):
            seconds = []
            for _ in range(7):
                started = time.monotonic()
                assert fleet.cli(command).returncode == 0
                seconds.append(time.monotonic() - started)
            print(f"  {f'`pixmill {command}`':42} {spread(seconds)} s")
