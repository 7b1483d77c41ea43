"""Reading metrics, from a process or from Prometheus."""

import httpx
from prometheus_client.parser import text_string_to_metric_families


def scrape(address):
    families = text_string_to_metric_families(ask(address, "/metrics").text)
    return [sample for family in families for sample in family.samples]


def total(samples, name, **labels):
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def ask(address, path):
    return httpx.get(f"http://{address}{path}", trust_env=False, timeout=20)


def series_of(url, query):
    """The labels and the value of each."""
    reply = httpx.get(f"{url}/api/v1/query", params={"query": query}, trust_env=False)
    assert reply.is_success, reply.text
    return [(one["metric"], float(one["value"][1])) for one in reply.json()["data"]["result"]]


def query_prometheus(url, query):
    """The value of a query that gives one series, or None if it gives none."""
    series = series_of(url, query)
    return series[0][1] if series else None
