"""The real architectures, small and with random weights, for tests of the pipeline."""

import json
import string
from contextlib import contextmanager

from pixmill_models.checkpoints import SMOLVLM

TOWER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def save_small_backbone(folder, *, seed=0, side=32, patch=8, shard="1GB", **changes):
    """`changes` are to the image tower's configuration."""
    import torch
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipModel

    letters = ["<pad>", "<unk>", *string.ascii_lowercase, *string.digits, " "]
    core = Tokenizer(models.WordLevel({one: i for i, one in enumerate(letters)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>").save_pretrained(folder)

    torch.manual_seed(seed)
    tokens = {"vocab_size": len(letters), "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
    vision = TOWER | {"image_size": side, "patch_size": patch} | changes
    config = SiglipConfig(text_config=TOWER | tokens, vision_config=vision)
    SiglipModel(config).save_pretrained(folder, max_shard_size=shard)
    processor = {"size": {"height": side, "width": side}, "resample": 2}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def save_random_tower(folder, **changes):
    """The default backbone's image tower at full size, with random weights."""
    import torch
    from transformers import SiglipConfig, SiglipModel

    torch.manual_seed(0)
    tokens = {"vocab_size": 4, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
    SiglipModel(SiglipConfig(text_config=TOWER | tokens, vision_config=changes)).save_pretrained(
        folder
    )
    processor = {"size": {"height": 224, "width": 224}, "resample": 2}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def save_small_captioner(folder, *, side=64, patch=16, scale=4, text=None, **changes):
    """`text` changes the language model's configuration, and `changes` the whole model's."""
    import torch
    from transformers import AutoProcessor, Idefics3Config, Idefics3ForConditionalGeneration

    processor = AutoProcessor.from_pretrained(SMOLVLM.folder())
    processor.image_processor.max_image_size = {"longest_edge": side}
    # The connector folds each square of patches into one token.
    processor.image_seq_len = (side // patch // scale) ** 2
    processor.save_pretrained(folder)

    torch.manual_seed(0)
    llama = {"model_type": "llama", "vocab_size": len(processor.tokenizer), "pad_token_id": 2}
    config = Idefics3Config(
        text_config=TOWER | llama | {"num_hidden_layers": 1} | (text or {}),
        vision_config=TOWER | {"image_size": side, "patch_size": patch},
        scale_factor=scale,
        image_token_id=processor.image_token_id,
        pad_token_id=2,
        **changes,
    )
    Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    return folder


def roughen(folder, *, by=0.1):
    """Add noise to the weights. A new network's biases are all 0, and would hide their misuse."""
    import torch
    from safetensors.torch import load, save_file

    torch.manual_seed(0)
    for path in sorted(folder.glob("*.safetensors")):
        weights = sorted(load(path.read_bytes()).items())
        noisy = {name: one + by * torch.randn_like(one) for name, one in weights}
        save_file(noisy, path, {"format": "pt"})
    return folder


def blotches(count, side):
    """Squares of (side, side, 3) bytes that even a random network tells apart."""
    import numpy as np
    from PIL import Image

    colours = np.random.default_rng(0).integers(0, 256, (count, 3, 3, 3), np.uint8)
    return [np.array(Image.fromarray(one).resize((side, side))) for one in colours]


@contextmanager
def one_torch_thread():
    """On a busy machine, threads that wait for each other make a small network far slower."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def prepared_backbone(folder, *, seed=0):
    """With its int8 network and word vectors in the cache, so that workers start quickly."""
    from pixmill_models.backbone import load_backbone
    from pixmill_models.checkpoints import BACKBONES, pin
    from pixmill_models.tagger import WordTagger

    checkpoint = pin(str(save_small_backbone(folder, seed=seed)), BACKBONES)
    load_backbone(checkpoint, device="cpu")
    WordTagger(backbone=checkpoint)
    return folder


def trained_on_colours(method, folder, backbone, context=None, *, images=None, **options):
    from harness.colours import labelled
    from pixmill_models.checkpoints import BACKBONES, pin
    from pixmill_models.inputs import Context
    from pixmill_models.methods import METHODS
    from pixmill_models.training.trainer import training

    with training(
        METHODS[method],
        images or labelled(folder, range(60)),
        METHODS[method].options(options),
        name="mine",
        backbone=pin(str(backbone), BACKBONES),
        context=context or Context(),
    ) as trained:
        return trained
