"""Eight workers against one, with a backbone that waits a quarter of a second for each image."""

from argparse import Namespace

from benchmarks.bench import new_fleet, put_all, ratios, scan_rate, simulated, spread
from harness.pictures import picture

WAIT_SECONDS = 0.25


def run(options: Namespace) -> None:
    each, rates = round(options.share * 64), {}
    with new_fleet(processes=1) as fleet:
        for workers in (1, 8):
            names = [f"{workers}-{name}/" for name in ("warm-up", *range(options.rounds))]
            counts = [4 * workers] + [each * workers] * options.rounds
            for name, count in zip(names, counts, strict=True):
                put_all(fleet, ((f"{name}{n}.jpg", picture(n)) for n in range(count)))
            rates[workers] = dict(zip(names, counts, strict=True))
        fleet.next_second()
        fleet.dispatcher()
        running = []
        for workers, prefixes in rates.items():
            while len(running) < workers:
                running.append(fleet.worker(**simulated(WAIT_SECONDS)))
            rates[workers] = [scan_rate(fleet, name, count) for name, count in prefixes.items()][1:]
            print(f"  {workers}: {spread(rates[workers])} images/s", flush=True)
    print(f"  ratio {ratios(rates[8], rates[1])}")
