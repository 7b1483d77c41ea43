"""The methods of `pixmill train`. Each is one module, which is imported only when it is used.

A method's module has `Options`, `train(run, options)` and `Served(card, weights, device)`. If it
does not start from the backbone's vector it also has `form(options, device)`, its input, and
`checkpoints(options, backbone)`, its downloads.
"""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pixmill_models.runtime.errors import ModelError
from pixmill_models.runtime.names import Role

if TYPE_CHECKING:
    from pixmill_models.checkpoints import Checkpoint
    from pixmill_models.inputs import Extractor
    from pixmill_models.pixels import Square
    from pixmill_models.runtime.devices import Device
    from pixmill_models.training.cards import Trained
    from pixmill_models.training.run import Learned, Options, Run


@dataclass(frozen=True)
class Method:
    name: str
    role: Role
    module: str

    def options(self, chosen: Mapping[str, Any]) -> "Options":
        """The method's defaults, with what was `chosen` in their place."""
        from pydantic import ValidationError

        try:
            options: Options = self._code.Options(**chosen)
        except ValidationError as error:
            problem = error.errors()[0]
            flag = f"--{problem['loc'][0]}".replace("_", "-")
            if problem["type"] == "extra_forbidden":
                raise ModelError(f"{flag} is not an option of {self.name}.") from None
            raise ModelError(f"Bad {flag}: {problem['msg']}.") from None
        return options

    def form(self, options: "Options", device: "Device") -> "Square | Extractor | None":
        """What it learns from. None is the backbone's vector."""
        return self._code.form(options, device) if hasattr(self._code, "form") else None

    def checkpoints(self, options: "Options", backbone: "Checkpoint") -> list["Checkpoint"]:
        """What training may have to download."""
        has_own = hasattr(self._code, "checkpoints")
        return self._code.checkpoints(options, backbone) if has_own else [backbone]

    def train(self, run: "Run", options: "Options") -> "Learned":
        learned: Learned = self._code.train(run, options)
        return learned

    def load(self, trained: "Trained", device: "Device") -> Any:
        return self._code.Served(trained.card, trained.weights(), device)

    @property
    def _code(self) -> Any:
        return importlib.import_module(f"{__name__}.{self.module}")


METHODS = {
    method.name: method
    for method in [
        Method("tagger", Role.TAGGER, "head"),
        Method("thresholds", Role.TAGGER, "word_thresholds"),
        Method("cnn-thop", Role.TAGGER, "cnn_thop"),
        Method("gan-w", Role.TAGGER, "gan_w"),
        Method("vgg-na", Role.EMBEDDER, "vgg_na"),
        Method("cnn-lstm", Role.CAPTIONER, "cnn_lstm"),
    ]
}


def method_named(name: str) -> Method:
    if name.lower() not in METHODS:
        raise ModelError(f"There is no method '{name}'. Choose from {', '.join(METHODS)}.")
    return METHODS[name.lower()]
