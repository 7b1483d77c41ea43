"""Captions from SmolVLM, which sees each picture whole, as one tile."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoProcessor

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.networks.pretrained import load_network, load_part
from pixmill_models.networks.siglip.int8 import int8_path, open_session, weight_bits
from pixmill_models.networks.tensors import to_input
from pixmill_models.pixels import Pixels, Square
from pixmill_models.runtime.cache import built_once
from pixmill_models.runtime.devices import Device
from pixmill_models.runtime.names import captioner_name
from pixmill_models.text.sentences import has_sentence, one_sentence

# Writing stops at the end of the first sentence, so this costs time only for one that rambles.
FEWEST_TOKENS, MAX_TOKENS = 3, 64
# What a picture takes up on a GPU while it is seen and captioned.
GPU_BYTES_EACH = 64 * 2**20


class SmolVlm:
    """With `int8`, the vision tower, which is most of the work, runs on onnxruntime."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        *,
        prompt: str,
        device: Device,
        int8: bool = False,
        threads: int | None = None,
    ) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.name = captioner_name(checkpoint, prompt)
        if device == "cuda":
            # cuDNN makes a plan for each shape of attention, and each token brings a new one.
            torch.backends.cuda.enable_cudnn_sdp(False)
        self._device = device
        self._dtype = _half_precision() if device == "cuda" else torch.float32
        self._network = load_network(
            AutoModelForImageTextToText, checkpoint, device=device, dtype=self._dtype
        )
        self.batch_size = _gpu_batch_size() if device == "cuda" else 4
        processor = load_part(AutoProcessor, checkpoint)
        self.square = Square(
            side=processor.image_processor.max_image_size["longest_edge"],
            resample=Image.Resampling.LANCZOS,
        )
        self._tokenizer = processor.tokenizer
        self._prompt = _prompt_tokens(processor, prompt).to(device)
        self._ends = np.atleast_1d(self._network.generation_config.eos_token_id).tolist()
        self._session = None
        if int8:
            path = built_once(int8_path(checkpoint, weight_bits()), self._quantized)
            self._session = open_session(path, threads=threads)
            del self._network.model.vision_model

    @torch.inference_mode()
    def caption(self, pixels: Sequence[Pixels]) -> list[str]:
        model = self._network.model
        # Every row has the same prompt, so there is no padding for a neighbour to change.
        x = model.text_model.embed_tokens(self._prompt).repeat(len(pixels), 1, 1)
        x[:, self._prompt[0] == self._network.config.image_token_id] = model.connector(
            self._see(pixels)
        )
        return [
            one_sentence(self._text(tokens), finished=len(tokens) < MAX_TOKENS)
            for tokens in self._write(x)
        ]

    def _see(self, pixels: Sequence[Pixels]) -> Tensor:
        """(n, patches, width)."""
        if self._session:
            seen = [self._session.run(None, {"pixels": one})[0] for one in pixels]
            return torch.from_numpy(np.concatenate(seen))
        batch = to_input(pixels, device=self._device, dtype=self._dtype)
        return self._network.model.vision_model(pixel_values=batch).last_hidden_state

    def _write(self, x: Tensor) -> list[list[int]]:
        """Greedily, from (n, tokens, width). A row leaves the batch when its sentence has ended."""
        language = self._network.model.text_model
        written: list[list[int]] = [[] for _ in x]
        writing, cache = written, None
        for step in range(MAX_TOKENS):
            output = language(inputs_embeds=x, cache=cache, use_cache=True)
            logits = self._network.lm_head(output.last_hidden_state[:, -1])
            if step < FEWEST_TOKENS:
                logits[:, self._ends] = -torch.inf
            chosen = logits.argmax(dim=-1)
            for tokens, token in zip(writing, chosen.tolist(), strict=True):
                tokens.append(token)
            going = [row for row, tokens in enumerate(writing) if not self._has_ended(tokens)]
            if not going:
                break
            cache = output.cache
            if len(going) < len(writing):
                cache.batch_select_indices(torch.tensor(going, device=self._device))
                writing, chosen = [writing[row] for row in going], chosen[going]
            x = language.embed_tokens(chosen[:, None])
        return written

    def _has_ended(self, tokens: list[int]) -> bool:
        return tokens[-1] in self._ends or has_sentence(self._text(tokens))

    def _text(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def _quantized(self) -> bytes:
        from pixmill_models.networks.siglip.quantize import quantize_tower

        return quantize_tower(self._network.model.vision_model, self.square, bits=weight_bits())


def _gpu_batch_size() -> int:
    return max(1, min(128, torch.cuda.mem_get_info()[0] // 4 // GPU_BYTES_EACH))


def _half_precision() -> torch.dtype:
    # The language model was trained in bfloat16, whose range float16 lacks.
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def _prompt_tokens(processor: Any, prompt: str) -> torch.Tensor:
    """(1, tokens): the chat template around the prompt, with room for one tile."""
    content = [{"type": "image"}, {"type": "text", "text": prompt}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    blank = Image.new("RGB", (64, 64))
    inputs = processor(text=text, images=[blank], do_image_splitting=False, return_tensors="pt")
    tokens: torch.Tensor = inputs.input_ids
    return tokens
