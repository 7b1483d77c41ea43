"""SigLIP's text tower for one query at a time, in numpy.

A search would spend most of its time importing torch. This reads only the rows of the embedding
table that a query uses, and starts in about a second.
"""

from typing import Any

import ml_dtypes  # noqa: F401 - lets numpy, and so safetensors, read bfloat16
import numpy as np
from safetensors import safe_open
from tokenizers import Tokenizer

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.pixels import Vectors
from pixmill_models.runtime.errors import ModelError

TOKENS = "text_model.embeddings.token_embedding.weight"
# transformers leaves a setting out of config.json if it has this value.
DEFAULTS = {
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh",
}


class QueryEncoder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._config = DEFAULTS | checkpoint.read_json("config.json")["text_config"]
        if self._config["hidden_act"] != DEFAULTS["hidden_act"]:
            raise ModelError(f"{checkpoint.source} has a text tower that search cannot run.")
        folder = checkpoint.folder()
        self._weights: dict[str, Vectors] = {}
        for path in folder.glob("*.safetensors"):
            file: Any = safe_open(path, "numpy")
            for name in file.offset_keys():
                if name == TOKENS:
                    self._tokens = file.get_slice(name)
                elif not name.startswith("vision_model."):
                    tensor = file.get_tensor(name).astype(np.float32, copy=False)
                    self._weights[name.removeprefix("text_model.")] = tensor
        self._positions = self._weights["embeddings.position_embedding.weight"]

        # SigLIP learned from lower-case text, padded to the full length, with no mask.
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.encode_special_tokens = True  # "<eos>" in a query is five letters
        pad = checkpoint.read_json("tokenizer_config.json")["pad_token"]
        self._tokenizer.enable_truncation(len(self._positions))
        self._tokenizer.enable_padding(
            length=len(self._positions), pad_id=self._tokenizer.token_to_id(pad)
        )

    def encode(self, text: str) -> Vectors:
        """(width,), of unit length. Safe to call from threads."""
        ids = self._tokenizer.encode(text.lower()).ids
        x = np.concatenate([self._tokens[one : one + 1] for one in ids]) + self._positions
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layers.{number}"
            x += self._attention(self._norm(x, f"{layer}.layer_norm1"), f"{layer}.self_attn")
            hidden = self._linear(self._norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
            x += self._linear(_gelu(hidden), f"{layer}.mlp.fc2")
        vector = self._linear(self._norm(x[-1], "final_layer_norm"), "head")
        return vector / np.linalg.norm(vector)

    @property
    def logit_scale(self) -> float:
        """By how much the model's log odds of a match rise with the cosine."""
        return float(np.exp(self._weights["logit_scale"].item()))

    def _attention(self, x: Vectors, name: str) -> Vectors:
        """(tokens, width) to the same."""
        shape = (len(x), self._config["num_attention_heads"], -1)
        query, key, value = (
            self._linear(x, f"{name}.{part}_proj").reshape(shape).swapaxes(0, 1) for part in "qkv"
        )
        scores = query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = shares @ value / shares.sum(axis=-1, keepdims=True)
        return self._linear(mixed.swapaxes(0, 1).reshape(x.shape), f"{name}.out_proj")

    def _linear(self, x: Vectors, name: str) -> Vectors:
        return x @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _norm(self, x: Vectors, name: str) -> Vectors:
        spread = np.sqrt(x.var(axis=-1, keepdims=True) + self._config["layer_norm_eps"])
        centred = (x - x.mean(axis=-1, keepdims=True)) / spread
        return centred * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]


def _gelu(x: Vectors) -> Vectors:
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))
