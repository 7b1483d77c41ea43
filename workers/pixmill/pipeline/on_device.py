"""Decoding a batch's JPEGs on the worker's device, a group ahead of the network."""

from collections.abc import Mapping
from typing import Any

from pixmill.pipeline.batch import Batch
from pixmill.pipeline.job import Job
from pixmill.pipeline.metrics import STEP_SECONDS
from pixmill.stages import Stage
from pixmill_models.decoding.plain import PlainJpeg
from pixmill_models.pixels import Pixels, Square
from pixmill_models.runtime.devices import Device


class OnDevice:
    def __init__(self, square: Square, device: Device) -> None:
        from pixmill_models.networks.gpu.decoder import DeviceDecoder

        self.square = square
        self._device = device
        self._decoder = DeviceDecoder(square, device)

    def decode(self, batch: Batch, images: Mapping[Job, PlainJpeg | Pixels]) -> dict[Job, Any]:
        """The backbone's input for each. One that the CPU cannot read either is settled here."""
        with STEP_SECONDS.labels(Stage.ANALYZE, "device").time():
            decoded = self._decoder.decode(list(images.values()))
        inputs, refused = {}, {}
        for (job, image), one in zip(images.items(), decoded, strict=True):
            if one:
                inputs[job] = one.pixels if self._device == "cuda" else one.pixels.numpy()
            if isinstance(image, PlainJpeg):
                if one and one.fingerprint:
                    job.describe(image, one.fingerprint)
                else:
                    refused[job] = batch.behind(job, Job.load_again, [self.square])
        judged = {job: future.result() for job, future in refused.items()}
        return inputs | {job: pixels[self.square] for job, pixels in judged.items() if pixels}
