"""All that running a SmolVLM takes besides its weights.

transformers works it out once, as only it knows every form of chat template and configuration.
It is then kept in the cache, so later processes do not spend seconds importing transformers.
"""

import hashlib
import json
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from PIL import Image

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.networks.siglip.tower import TowerConfig
from pixmill_models.networks.smolvlm import MAX_TOKENS
from pixmill_models.networks.smolvlm.llama import LlamaConfig
from pixmill_models.runtime.cache import built_once
from pixmill_models.runtime.errors import ModelError

# Raise this whenever the same checkpoint would be described otherwise.
RECIPE = 1


@dataclass(frozen=True, kw_only=True)
class Description:
    # Of the one tile that the model sees, in pixels.
    side: int
    tower: TowerConfig
    # Squares of this many patches each way become one token of the prompt.
    scale_factor: int
    language: LlamaConfig
    # The chat template around the prompt, with a run of `image_token` for the picture.
    prompt: list[int]
    image_token: int
    end_tokens: list[int]
    # As in tokenizer.json.
    tokenizer: str

    @property
    def length(self) -> int:
        """Room for the prompt and a caption. Attention kernels are fastest on a multiple of 16."""
        return 16 * math.ceil((len(self.prompt) + MAX_TOKENS) / 16)


def describe(checkpoint: Checkpoint, prompt: str) -> Description:
    path = checkpoint.cache / f"description-{_digest(checkpoint, prompt)}-v{RECIPE}.json"
    built_once(path, lambda: json.dumps(asdict(_ask_transformers(checkpoint, prompt))).encode())
    stored = json.loads(path.read_bytes())
    tower, language = stored.pop("tower"), stored.pop("language")
    return Description(tower=TowerConfig(**tower), language=LlamaConfig(**language), **stored)


def _digest(checkpoint: Checkpoint, prompt: str) -> str:
    """A folder's revision covers only its weights, and its other files may have been edited."""
    digest = hashlib.sha256(prompt.encode())
    for path in sorted(checkpoint.folder().iterdir()):
        if path.suffix in (".json", ".jinja", ".txt") and path.is_file():
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _ask_transformers(checkpoint: Checkpoint, prompt: str) -> Description:
    from transformers import AutoConfig, AutoProcessor, GenerationConfig

    from pixmill_models.networks.pretrained import load_part

    config, processor = load_part(AutoConfig, checkpoint), load_part(AutoProcessor, checkpoint)
    if (checkpoint.folder() / "generation_config.json").exists():
        generation = load_part(GenerationConfig, checkpoint)
    else:
        generation = GenerationConfig.from_model_config(config)
    return Description(
        side=processor.image_processor.max_image_size["longest_edge"],
        tower=TowerConfig.of(config.vision_config.to_dict()),
        scale_factor=config.scale_factor,
        language=_language(checkpoint, config),
        prompt=_prompt_tokens(processor, prompt),
        image_token=config.image_token_id,
        end_tokens=np.atleast_1d(generation.eos_token_id).tolist(),
        tokenizer=processor.tokenizer.backend_tokenizer.to_str(),
    )


def _language(checkpoint: Checkpoint, config: Any) -> LlamaConfig:
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    text = config.text_config
    if text.model_type != "llama" or text.attention_bias or text.mlp_bias:
        raise ModelError(f"The language model of {checkpoint.source} is not SmolVLM's plain Llama.")
    rotary: Any = LlamaRotaryEmbedding(text)
    return LlamaConfig(
        vocabulary=text.vocab_size,
        width=text.hidden_size,
        inner_width=text.intermediate_size,
        layers=text.num_hidden_layers,
        heads=text.num_attention_heads,
        key_heads=text.num_key_value_heads,
        head_width=text.head_dim,
        epsilon=text.rms_norm_eps,
        activation=text.hidden_act,
        is_tied=config.tie_word_embeddings,
        frequencies=rotary.inv_freq.tolist(),
        rotary_scale=float(rotary.attention_scaling),
    )


def _prompt_tokens(processor: Any, prompt: str) -> list[int]:
    content = [{"type": "image"}, {"type": "text", "text": prompt}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    blank = Image.new("RGB", (64, 64))
    inputs = processor(text=text, images=[blank], do_image_splitting=False, return_tensors="pt")
    return inputs.input_ids[0].tolist()
