"""ImageNet's Inception-ResNetV2 without its classifier: the GAN-W paper's image features."""

from collections.abc import Sequence

import safetensors.numpy
import timm
import torch
from PIL import Image

from pixmill_models.checkpoints import INCEPTION
from pixmill_models.networks.tensors import channels_last, restored, to_input
from pixmill_models.pixels import Pixels, Square, Vectors
from pixmill_models.runtime.devices import Device


class Inception:
    name = INCEPTION.name
    square = Square(side=299, resample=Image.Resampling.BICUBIC)

    def __init__(self, device: Device) -> None:
        self.batch_size = 64 if device == "cuda" else 8
        self._device = device
        weights = safetensors.numpy.load_file(INCEPTION.folder() / "model.safetensors")
        with torch.device("meta"):
            network = timm.create_model("inception_resnet_v2", num_classes=0)
        self._network = channels_last(restored(network, weights, device))

    def embed(self, pixels: Sequence[Pixels]) -> Vectors:
        features = self._network(to_input(pixels, device=self._device))
        return torch.nn.functional.normalize(features, dim=1).cpu().numpy()
