"""`make bench`: every row for a CPU, or those named. docs/performance.md has the methods."""

import argparse
from importlib import import_module
from pathlib import Path

from benchmarks.isolation import is_isolated

SPEED = [
    "peers",
    "pipeline",
    "overhead",
    "s3_requests",
    "redis_cpu",
    "indexing",
    "decoding",
    "captions",
]
SCALE = ["admitting", "overtaking", "rebuilding", "scaling", "starting"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"speed, scale, or some of {SPEED + SCALE}")
    parser.add_argument("--images", type=Path, help="a folder of camera JPEGs to crop")
    parser.add_argument("--data", type=Path, help="a folder with flickr8k/test.csv, for CIDEr")
    parser.add_argument("--baseline", help="for redis_cpu: the Python of another checkout")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--share", type=float, default=1, help="of the usual number of images")
    parser.add_argument(
        "--contenders",
        nargs="+",
        help="for peers: some of pixmill, plain, ray, ray-int8, daft and daft-int8",
    )
    parser.add_argument(
        "--skip-trials", action="store_true", help="for peers: give each only its first settings"
    )
    options = parser.parse_args()
    groups = {"speed": SPEED, "scale": SCALE}
    rows = [row for name in options.rows or groups for row in groups.get(name, [name])]
    if unknown := set(rows) - {*SPEED, *SCALE}:
        parser.error(f"there is no row '{min(unknown)}'")
    for row in rows:
        module = import_module(f"benchmarks.{row}")
        if not is_isolated():  # else the process that started this one has printed it
            print(f"\n## {module.__doc__.splitlines()[0]}", flush=True)
        module.run(options)


if __name__ == "__main__":
    main()
