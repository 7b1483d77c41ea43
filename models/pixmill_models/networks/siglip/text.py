"""SigLIP's text tower. A text costs a third of a picture, so vectors are kept in the cache."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.pixels import Vectors
from pixmill_models.runtime.cache import lock_for, replacing
from pixmill_models.runtime.devices import Device

# Told how many texts are done, and how many there are.
Progress = Callable[[int, int], None]

BATCH_SIZE = 32
# The whole file is written each time.
SAVE_SECONDS = 20


def text_vectors(
    checkpoint: Checkpoint,
    texts: Sequence[str],
    *,
    device: Device = "cpu",
    progress: Progress | None = None,
) -> Vectors:
    """(len(texts), width), of unit length. An interrupted call keeps most of its work."""
    path = checkpoint.cache / "texts-v1.npz"
    known = _read(path)
    if any(text not in known for text in texts):
        with lock_for(path):
            known = _read(path)
            missing = [text for text in dict.fromkeys(texts) if text not in known]
            before = len(known)
            if progress and missing:
                progress(0, len(missing))
            saved = time.monotonic()
            for encoded in _encode(checkpoint, missing, device) if missing else ():
                known |= encoded
                done = len(known) - before
                if done == len(missing) or time.monotonic() - saved > SAVE_SECONDS:
                    with replacing(path) as draft:
                        np.savez(draft, texts=list(known), vectors=list(known.values()))
                    saved = time.monotonic()
                if progress:
                    progress(done, len(missing))
    return np.stack([known[text] for text in texts])


def _read(path: Path) -> dict[str, Vectors]:
    if not path.exists():
        return {}
    with np.load(path) as stored:
        return dict(zip(stored["texts"].tolist(), stored["vectors"], strict=True))


def _encode(
    checkpoint: Checkpoint, texts: Sequence[str], device: Device
) -> Iterator[dict[str, Vectors]]:
    import torch
    from transformers import AutoTokenizer, SiglipTextModel

    from pixmill_models.networks.pretrained import load_network, load_part

    tower = load_network(SiglipTextModel, checkpoint, device=device)
    tokenizer = load_part(AutoTokenizer, checkpoint)
    for start in range(0, len(texts), BATCH_SIZE):
        batch = texts[start : start + BATCH_SIZE]
        # SigLIP learned from lower-case text, padded to the full length, with no mask.
        tokens = tokenizer(
            [text.lower() for text in batch],
            padding="max_length",
            truncation=True,
            max_length=tower.config.max_position_embeddings,
            return_tensors="pt",
        )
        pooled = tower(input_ids=tokens.input_ids.to(device)).pooler_output
        vectors = torch.nn.functional.normalize(pooled, dim=-1).cpu().numpy()
        yield dict(zip(batch, vectors, strict=True))
    del tower
    torch.cuda.empty_cache()  # for the workers that share the GPU
