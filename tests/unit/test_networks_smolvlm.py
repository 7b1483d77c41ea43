"""The captioner against transformers: on CPU tensors, and on a GPU where there is one."""

import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from tokenizers import Tokenizer

from harness.small_models import blotches, one_torch_thread, roughen, save_small_captioner
from pixmill_models.captioner import load_captioner
from pixmill_models.checkpoints import CAPTIONERS, SMOLVLM, pin
from pixmill_models.decoding import decode
from pixmill_models.networks.smolvlm import FEWEST_TOKENS, MAX_TOKENS
from pixmill_models.networks.smolvlm.description import describe
from pixmill_models.networks.smolvlm.endings import Endings
from pixmill_models.networks.smolvlm.int8 import Int8Llama
from pixmill_models.networks.smolvlm.llama import Llama
from pixmill_models.networks.weights import Weights
from pixmill_models.runtime.errors import ModelError
from pixmill_models.samples import sample_photos
from pixmill_models.text import prompts
from pixmill_models.text.sentences import has_sentence, one_sentence

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)
LONG_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
SHAPES = {
    # As the 256M and 500M models: three heads share their keys.
    "grouped": {
        "scale": 2,
        "text": {"hidden_size": 48, "num_attention_heads": 6, "num_key_value_heads": 2}
        | {"num_hidden_layers": 2, "head_dim": 16},
    },
    # As the 2.2B model: a side that is not a multiple of the patch, and no shared keys.
    "odd and tied": {
        "side": 90,
        "patch": 14,
        "scale": 3,
        "text": {"rope_parameters": LONG_ROPE, "tie_word_embeddings": True},
        "tie_word_embeddings": True,
    },
}
END = 49279


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    with one_torch_thread():
        yield


@pytest.fixture(scope="module", params=SHAPES)
def small(request, tmp_path_factory):
    """Many of its tokens end a caption, so that rows end at different times."""
    folder = save_small_captioner(tmp_path_factory.mktemp("smolvlm"), **SHAPES[request.param])
    ends = {"eos_token_id": list(range(5, END, 9)), "pad_token_id": 2}
    (roughen(folder, by=0.3) / "generation_config.json").write_text(json.dumps(ends))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIXMILL_CACHE", str(folder / "cache"))
        checkpoint = pin(str(folder), CAPTIONERS)
        load_captioner(checkpoint, device="cpu", precision="fp32")
    return checkpoint


def by_the_rule(tokens, decode, ends):
    """Looks at the text after every token."""
    for count in range(1, MAX_TOKENS + 1):
        text = decode(tokens[:count], skip_special_tokens=True)
        if tokens[count - 1] in ends or has_sentence(text):
            break
    return one_sentence(text, finished=count < MAX_TOKENS)


def by_transformers(checkpoint, pixels, openings=prompts.OPENINGS):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    from pixmill_models.networks.pretrained import load_network, load_part

    network = load_network(AutoModelForImageTextToText, checkpoint)
    processor = load_part(AutoProcessor, checkpoint)
    content = [{"type": "image"}, {"type": "text", "text": prompts.CAPTION}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    inputs = processor(
        text=[text] * len(pixels),
        images=[[Image.fromarray(one)] for one in pixels],
        do_image_splitting=False,
        do_resize=False,
        return_tensors="pt",
    )
    first = [processor.tokenizer.encode(f" {word}")[0] for word in openings]

    def opened(tokens, scores):
        if first and tokens.shape[1] == inputs.input_ids.shape[1]:
            scores[:, first] += 1000
        return scores

    written = network.generate(
        **inputs,
        do_sample=False,
        min_new_tokens=FEWEST_TOKENS,
        max_new_tokens=MAX_TOKENS,
        logits_processor=[opened],
    )
    ends = set(np.atleast_1d(network.generation_config.eos_token_id).tolist())
    rows = written[:, inputs.input_ids.shape[1] :].tolist()
    return [by_the_rule(row, processor.decode, ends) for row in rows]


@on_each_device
def test_captions_are_those_of_transformers_whatever_shares_the_batch(device, small, monkeypatch):
    monkeypatch.setenv("PIXMILL_CACHE", f"{small.source}/cache")
    captioner = load_captioner(small, device=device, precision="fp32")
    pixels = blotches(40 if device == "cuda" else 9, captioner.square.side)
    theirs = by_transformers(small, pixels)
    assert len({len(text) for text in theirs}) > 4

    mixed = [torch.from_numpy(x).to(device) if n % 2 else x for n, x in enumerate(pixels)]
    with ThreadPoolExecutor(3) as threads:
        found = list(threads.map(captioner.caption, [mixed, pixels[::-1], pixels[:1], []]))
    assert found == [theirs, theirs[::-1], theirs[:1], []]
    assert (captioner.takes_tensors, captioner.has_graphs) == (True, device == "cuda")

    dropped = weakref.ref(captioner._writer)
    del captioner
    assert dropped() is None


def test_with_no_openings_the_model_starts_as_it_likes(small, monkeypatch):
    monkeypatch.setenv("PIXMILL_CACHE", f"{small.source}/cache")
    captioner = load_captioner(small, openings=(), device="cpu", precision="fp32")
    pixels = blotches(2, captioner.square.side)
    captions = captioner.caption(pixels)
    assert captions == by_transformers(small, pixels, openings=())
    assert not all(text.startswith(prompts.OPENINGS) for text in captions)


def test_an_opening_of_several_tokens_is_refused(small, monkeypatch):
    monkeypatch.setenv("PIXMILL_CACHE", f"{small.source}/cache")
    with pytest.raises(ModelError, match="cannot open with 'A photo of'"):
        load_captioner(small, openings=["A photo of"], device="cpu", precision="fp32")


def logits_of(llama, x):
    """After the first five tokens of (n, tokens, width), and then after each further one."""
    cache = torch.zeros(llama.cache_shape(len(x) + 1))[:, : len(x)]
    steps = torch.arange(x.shape[1]).split([5, *[1] * (x.shape[1] - 5)])
    return torch.stack([llama(x[:, places], places, cache) for places in steps], dim=1)


def test_the_int8_language_model_agrees_with_fp32_whatever_shares_the_batch(small, monkeypatch):
    monkeypatch.setenv("PIXMILL_CACHE", f"{small.source}/cache")
    config = describe(small, prompts.CAPTION).language
    int8 = Int8Llama(small, config, length=16, threads=1)
    exact = Llama(Weights(small, device="cpu", dtype=torch.float32), config, length=16)
    x = torch.randn(3, 12, config.width, generator=torch.Generator().manual_seed(0))

    ours = logits_of(int8, x)

    assert torch.cosine_similarity(ours, logits_of(exact, x), dim=2).min() > 0.99
    assert torch.equal(logits_of(int8, x[1:2]), ours[1:2])


@pytest.mark.full
@on_each_device
def test_the_default_captioner_writes_what_transformers_does(device):
    captioner = load_captioner(device=device, precision="fp32")
    pixels = [captioner.square.fit(decode(x.read_bytes(), side=512)) for x in sample_photos()[:2]]
    assert captioner.caption(pixels) == by_transformers(SMOLVLM, pixels)


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.from_file(str(SMOLVLM.folder() / "tokenizer.json"))


@pytest.fixture(scope="module")
def endings(tokenizer):
    return Endings(tokenizer, [END], tokenizer.get_vocab_size())


@pytest.mark.parametrize(
    ("written", "caption"),
    [
        (" Mr. Smith holds 3.5 litres. He smiles.", "Mr. Smith holds 3.5 litres."),
        (' A sign says "Stop. Wait." by a road.', 'A sign says "Stop. Wait."'),
        ("\n A cat\nA dog", "A cat."),
        (" A cat<end_of_utterance> and a dog. More", "A cat."),
        (" A cat on a mat" + ", a cat" * 30, "A cat on a mat" + ", a cat" * 19 + "."),
    ],
)
def test_a_row_ends_with_its_first_sentence(written, caption, tokenizer, endings):
    assert endings.captions(np.array([tokenizer.encode(written).ids]), seen=0) == {0: caption}


def test_the_tables_miss_no_end_that_a_look_after_every_token_finds(tokenizer, endings):
    pieces = [
        " cat",
        "s",
        " Mr",
        " A",
        "3",
        ".",
        "!",
        '"',
        "”",
        ")",
        " ",
        "\u2003",
        "\n",
        "<image>",
    ]
    chance = np.random.default_rng(0)
    texts = ["".join(row) for row in chance.choice(pieces, (400, 200))]
    tokens = np.array([tokenizer.encode(text).ids[: MAX_TOKENS + 1] for text in texts])
    found = {}
    for seen in range(0, MAX_TOKENS, 4):
        found = endings.captions(tokens[:, : seen + 4], seen=seen) | found
    assert found == {n: by_the_rule(row, tokenizer.decode, {END}) for n, row in enumerate(tokens)}
