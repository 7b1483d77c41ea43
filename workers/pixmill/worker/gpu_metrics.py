"""The memory and utilisation of a worker's GPUs, as the driver reports them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress

import pynvml
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pixmill_models.runtime.devices import Gpu

log = logging.getLogger(__name__)


class GpuCollector(Collector):
    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._handles = {}
        try:
            pynvml.nvmlInit()
            self._handles = {gpu.name: pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid) for gpu in gpus}
        except pynvml.NVMLError as error:
            log.warning("There will be no GPU metrics: %s", error)

    def collect(self) -> Iterator[Metric]:
        used = _gauge("pixmill_gpu_memory_used_bytes", "Memory in use, by any process.")
        total = _gauge("pixmill_gpu_memory_total_bytes", "Total memory.")
        busy = _gauge(
            "pixmill_gpu_utilization_ratio", "The share of the last sample in which a kernel ran."
        )
        for name, handle in self._handles.items():
            # A MIG device has no utilisation of its own.
            with suppress(pynvml.NVMLError):
                memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
                used.add_metric([name], memory.used)
                total.add_metric([name], memory.total)
                busy.add_metric([name], pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100)
        yield from (used, total, busy)


def _gauge(name: str, description: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(name, description, labels=["gpu"])
