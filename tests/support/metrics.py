"""Reading metrics, from a process or from Prometheus."""

import json
import urllib.parse
import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def scrape(address):
    with urllib.request.urlopen(f"http://{address}/metrics") as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return [sample for family in families for sample in family.samples]


def total(samples, name, **labels):
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def query_prometheus(url, query):
    """The value of a query that gives one series, or None if it gives none."""
    address = f"{url}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
    with urllib.request.urlopen(address, timeout=5) as reply:
        series = json.load(reply)["data"]["result"]
    return float(series[0]["value"][1]) if series else None
