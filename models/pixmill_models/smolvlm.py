"""Captions from SmolVLM, which sees each picture whole, as one tile."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, StoppingCriteriaList

from pixmill_models.captioner import captioner_name
from pixmill_models.checkpoints import Checkpoint
from pixmill_models.devices import Device
from pixmill_models.pixels import Pixels, Square
from pixmill_models.pretrained import load_network, load_part
from pixmill_models.sentences import has_sentence, one_sentence
from pixmill_models.tensors import to_input

# Writing stops at the end of the first sentence, so this costs time only for one that rambles.
MAX_TOKENS = 64


class SmolVlm:
    def __init__(
        self, checkpoint: Checkpoint, *, prompt: str, device: Device, threads: int | None = None
    ) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.name = captioner_name(checkpoint, prompt)
        self.batch_size = 32 if device == "cuda" else 4
        self._device = device
        self._dtype = _half_precision() if device == "cuda" else torch.float32
        self._network = load_network(
            AutoModelForImageTextToText, checkpoint, device=device, dtype=self._dtype
        )
        processor = load_part(AutoProcessor, checkpoint)
        self.square = Square(
            side=processor.image_processor.max_image_size["longest_edge"],
            resample=Image.Resampling.LANCZOS,
        )
        self._tokenizer = processor.tokenizer
        self._prompt = _prompt_tokens(processor, prompt).to(device)

    @torch.inference_mode()
    def caption(self, pixels: Sequence[Pixels]) -> list[str]:
        # Every row has the same prompt, so there is no padding for a neighbour to change.
        prompts = self._prompt.expand(len(pixels), -1)
        written = self._network.generate(
            input_ids=prompts,
            attention_mask=torch.ones_like(prompts),
            pixel_values=to_input(pixels, device=self._device, dtype=self._dtype)[:, None],
            do_sample=False,
            min_new_tokens=3,
            max_new_tokens=MAX_TOKENS,
            stopping_criteria=StoppingCriteriaList([self._sentence_ended]),
        )
        lengths = (written[:, prompts.shape[1] :] != self._tokenizer.pad_token_id).sum(dim=1)
        return [
            one_sentence(text, finished=bool(length < MAX_TOKENS))
            for text, length in zip(self._texts(written), lengths, strict=True)
        ]

    def _texts(self, tokens: torch.Tensor) -> list[str]:
        new = tokens[:, self._prompt.shape[1] :]
        return list(self._tokenizer.batch_decode(new, skip_special_tokens=True))

    def _sentence_ended(self, tokens: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        ended = [has_sentence(text) for text in self._texts(tokens)]
        return torch.tensor(ended, device=tokens.device)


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
