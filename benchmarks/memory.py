"""A worker's memory over many images, with the default backbone."""

import argparse
import random
from itertools import cycle, islice
from pathlib import Path

from benchmarks.bench import new_fleet
from pixmill_models.formats import named_like_image
from pixmill_models.samples import sample_photos

STEPS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="a folder of images, used again if too few")
    parser.add_argument("--count", type=int, default=10_000)
    options = parser.parse_args()
    found = options.images.rglob("*") if options.images else sample_photos()
    paths = [path for path in sorted(found) if named_like_image(path.name)]
    random.Random(0).shuffle(paths)
    uploads = enumerate(cycle(paths))
    with new_fleet(events=True) as fleet:
        fleet.dispatcher()
        worker = fleet.worker(faults=False)
        for step in range(1, STEPS + 1):
            for number, path in islice(uploads, options.count // STEPS):
                fleet.put(f"{number}{path.suffix}", path.read_bytes())
            done = options.count // STEPS * step
            fleet.wait_for_counts(done=done, seconds=3600)
            sizes = {member.pid: member.memory_info().rss // 10**6 for member in worker.family()}
            print(f"{done:6,} images: {sum(sizes.values()):,} MB, by process {sizes}", flush=True)


if __name__ == "__main__":
    main()
