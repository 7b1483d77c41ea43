"""The dashboard and the alerts, on the real Prometheus of the local stack."""

import json
import math
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.metrics import query_prometheus, series_of
from harness.pictures import picture
from harness.rig import ROOT, eventually, require_program
from pixmill.local.servers import answers

DASHBOARD = json.loads((ROOT / "deploy/monitoring/grafana/dashboards/pixmill.json").read_text())
FIRING = 'ALERTS{alertstate="firing"}'


@pytest.fixture
def watched(breakable):
    """Starts the dispatcher and Prometheus, and returns the address of the latter."""
    require_program("prometheus")
    stack = breakable.servers.stack

    def start(**settings):
        breakable.dispatcher(metrics_port=stack.ports["dispatcher"], **settings)
        breakable.servers.start("prometheus")
        eventually(lambda: answers(stack.address("prometheus"), "/-/ready"))
        url = f"http://{stack.address('prometheus')}"
        eventually(lambda: series_of(url, "stage:pixmill_progress:rate1m"))
        return url

    return start


def shown(url, title):
    """The values of a panel's series, for each of its queries."""
    (panel,) = [panel for panel in DASHBOARD["panels"] if panel["title"] == title]
    queries = [target["expr"] for target in panel["targets"]]
    filled = (q.replace("$__rate_interval", "1m").replace("$__range", "1h") for q in queries)
    return [{"/".join(labels.values()): x for labels, x in series_of(url, q)} for q in filled]


def blank_panels(url):
    return [
        panel["title"]
        for panel in DASHBOARD["panels"]
        for series in shown(url, panel["title"])
        if not series or not all(map(math.isfinite, series.values()))
    ]


@pytest.mark.parametrize("captions", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.full
def test_every_panel_has_a_value_and_the_throughput_is_that_of_the_records(
    breakable, watched, small_captioner, captions
):
    fleet, stages = breakable, ["analyze", "caption"] if captions else ["analyze"]
    url = watched(captions=captions, captioner=small_captioner)
    assert blank_panels(url) == []

    fleet.worker(",".join([*stages, "index"]), faults=False)
    eventually(lambda: series_of(url, "rate(pixmill_batch_size_count[1m])"))
    for seed in range(60):
        fleet.put(f"{seed}.jpg", picture(seed))
    fleet.put("bad.jpg", b"not a picture")
    fleet.wait_for_counts(done=60, failed=1)
    written = sum(bool(fleet.record(key).get("tags")) for key in fleet.listing(fleet.images))

    def agrees():
        # The rate is over a minute, and all the work was done within it.
        (rates,) = shown(url, "Images a second")
        totals = [60 * rate for name, rate in rates.items() if name.endswith(tuple(stages))]
        return totals == pytest.approx([written] * len(stages), rel=0.15)

    eventually(agrees, seconds=30, what=lambda: shown(url, "Images a second"))
    for stage in stages:
        done = f'pixmill_images_total{{stage="{stage}", outcome="done"}}'
        eventually(lambda: query_prometheus(url, done) == written)  # noqa: B023
    eventually(lambda: shown(url, "Time left") == [{"": 0}])
    eventually(lambda: shown(url, "Failing") == [{"": 1}, {"not_an_image": 1}])
    eventually(lambda: shown(url, "Time by step")[0].get("analyze/decode", 0) > 0)
    assert 0 < shown(url, "Batch fill")[0]["analyze"] <= 1
    assert shown(url, "From upload to record")[0]["analyze"] > 0
    assert blank_panels(url) == []
    assert series_of(url, FIRING) == []

    fleet.json("pause")
    fleet.put("later.jpg", picture(0))
    eventually(lambda: shown(url, "Time left") == [{"": -2}])


@pytest.mark.full
def test_stopping_the_worker_fires_an_alert_and_starting_it_ends_that(breakable, watched):
    fleet, url = breakable, watched()
    worker = fleet.worker("analyze,index")
    fleet.put("before.jpg", picture(1))
    fleet.wait_for_counts(done=1)
    eventually(lambda: not fleet.app.index_queue.size()[0])
    worker.kill()
    fleet.put("after.jpg", picture(2))

    ((labels, _),) = eventually(lambda: series_of(url, FIRING), seconds=200)

    assert (labels["alertname"], labels["stage"]) == ("PixmillNoWorker", "analyze")
    assert shown(url, "Alerts") == [{"PixmillNoWorker": 1}]
    assert shown(url, "Time left") == [{"": -1}]
    fleet.worker("analyze,index")
    eventually(lambda: series_of(url, "ALERTS") == [])


@pytest.mark.full
def test_promtool_sees_each_alert_fire_and_stay_quiet():
    promtool = shutil.which("promtool")
    assert promtool, "This needs promtool on PATH. Debian has it in the package prometheus."
    configs = [ROOT / "deploy/prometheus.yml", ROOT / "deploy/monitoring/prometheus.yml"]
    cases = Path(__file__).with_name("alerts.yml")
    for arguments in (["check", "config", *configs], ["test", "rules", cases]):
        result = subprocess.run([promtool, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
