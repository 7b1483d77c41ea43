"""The whole pipeline on web-size JPEGs, against its network alone on ready tensors."""

import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context

import numpy as np

from benchmarks.bench import CORES, cpu_seconds, new_fleet, put_all, ratios, scan_rate, spread
from benchmarks.photos import web_jpegs
from harness.rig import eventually
from pixmill_models.backbone import Backbone, load_backbone
from pixmill_models.checkpoints import SIGLIP2
from pixmill_models.decoding import decode
from pixmill_models.networks.siglip import input_square
from pixmill_models.pixels import Pixels


@cache
def backbone() -> Backbone:
    return load_backbone(device="cpu", threads=1)


def network_alone(pixels: list[Pixels]) -> tuple[float, float]:
    """Runs once on each core. Returns its rate, and its CPU seconds an image."""
    backbone().embed(pixels[:2])
    started, cpu = time.monotonic(), time.process_time()
    backbone().embed(pixels)
    return len(pixels) / (time.monotonic() - started), (time.process_time() - cpu) / len(pixels)


def run(options: Namespace) -> None:
    count, square = round(options.share * 256 * CORES), input_square(SIGLIP2)
    jpegs = web_jpegs(options.images, count)
    pixels = [square.fit(decode(jpeg, side=square.side)) for jpeg in jpegs[:64]]
    print(f"{count} JPEGs of {np.mean([len(jpeg) for jpeg in jpegs]) / 1e3:.0f} kB on average.")
    whole, alone, spent = [], [], []
    with new_fleet() as fleet, ProcessPoolExecutor(CORES, get_context("spawn")) as processes:
        put_all(fleet, ((f"warm-up/{n}.jpg", jpeg) for n, jpeg in enumerate(jpegs[: 4 * CORES])))
        for number in range(options.rounds):
            put_all(fleet, ((f"{number}/{n}.jpg", jpeg) for n, jpeg in enumerate(jpegs)))
        fleet.next_second()
        parts = {
            "dispatcher": fleet.dispatcher(),
            "analyze worker": fleet.worker(faults=False),
            "index worker": fleet.worker("index", faults=False),
            **fleet.servers.running,
        }
        scan_rate(fleet, "warm-up/", 4 * CORES)
        for number in range(options.rounds):
            before = np.array([cpu_seconds(part) for part in parts.values()])
            started = time.monotonic()
            scan_rate(fleet, f"{number}/", count)
            eventually(lambda: not fleet.app.index_queue.size()[0])
            whole.append(count / (time.monotonic() - started))
            spent.append(
                (np.array([cpu_seconds(part) for part in parts.values()]) - before) / count
            )
            # Freeze the idle processes, so that the network has the machine to itself.
            for part in parts.values():
                part.freeze()
            rates, seconds = zip(*processes.map(network_alone, [pixels] * CORES), strict=True)
            alone.append(sum(rates))
            for part in parts.values():
                part.thaw()
            fleet.list_now()
            time.sleep(2)
    print(f"  the pipeline       {spread(whole)} images/s")
    print(f"  the network alone  {spread(alone)} images/s, {1000 * np.mean(seconds):.0f} ms of CPU")
    print(f"  ratio              {ratios(whole, alone)}")
    each = zip(parts, 1000 * np.median(spent, axis=0), strict=True)
    print("  CPU for an image:  " + ", ".join(f"{name} {ms:.1f} ms" for name, ms in each))
