"""SmolVLM captions, against transformers' `generate` in fp32, untiled, in batches of 16.

Each round takes other images. Pixmill goes from bucket to bucket; `generate` is given decoded
pictures and writes nothing. Both open with the same words, and stop after the first sentence.
"""

import io
import time
from argparse import Namespace
from pathlib import Path

import torch
from PIL import Image
from transformers import (
    AutoModelForImageTextToText,
    AutoProcessor,
    LogitsProcessorList,
    StoppingCriteriaList,
)

from benchmarks.bench import CORES, done, new_fleet, put_all, rate_of, ratios, scan_rate, spread
from benchmarks.photos import web_jpegs
from harness.rig import eventually
from pixmill.stages import Stage
from pixmill.state.entries import State
from pixmill_models.checkpoints import SMOLVLM
from pixmill_models.evaluation.measures.captions import score_captions
from pixmill_models.labels import read_labels
from pixmill_models.networks.pretrained import load_network, load_part
from pixmill_models.networks.smolvlm import FEWEST_TOKENS, MAX_TOKENS
from pixmill_models.text import prompts
from pixmill_models.text.sentences import has_sentence, one_sentence

BATCH_SIZE = 16
# Images in all the rounds together.
IMAGES = 240


class Stock:
    def __init__(self) -> None:
        self._network = load_network(AutoModelForImageTextToText, SMOLVLM)
        self._processor = load_part(AutoProcessor, SMOLVLM)
        content = [{"type": "image"}, {"type": "text", "text": prompts.CAPTION}]
        self._prompt = self._processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        self._openings = [self._processor.tokenizer.encode(f" {w}")[0] for w in prompts.OPENINGS]

    @torch.inference_mode()
    def caption(self, images: list[Image.Image]) -> list[str]:
        inputs = self._processor(
            text=[self._prompt] * len(images),
            images=[[image] for image in images],
            do_image_splitting=False,
            return_tensors="pt",
        )

        def texts(tokens: torch.Tensor) -> list[str]:
            new = tokens[:, inputs.input_ids.shape[1] :]
            return self._processor.batch_decode(new, skip_special_tokens=True)

        def has_ended(tokens: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            return torch.tensor([has_sentence(text) for text in texts(tokens)])

        def opened(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            if tokens.shape[1] > inputs.input_ids.shape[1]:
                return scores
            allowed = torch.full_like(scores, -torch.inf)
            allowed[:, self._openings] = scores[:, self._openings]
            return allowed

        written = self._network.generate(
            **inputs,
            do_sample=False,
            min_new_tokens=FEWEST_TOKENS,
            max_new_tokens=MAX_TOKENS,
            logits_processor=LogitsProcessorList([opened]),
            stopping_criteria=StoppingCriteriaList([has_ended]),
        )
        return [one_sentence(text, finished=True) for text in texts(written)]


def flickr(data: Path, count: int) -> tuple[list[bytes], list[list[str]]]:
    examples = read_labels(data / "flickr8k/test.csv", "captions").examples
    captions = {one.image: list(one.captions) for one in examples}
    names = sorted(captions)[:count]
    return [(data / "flickr8k" / n).read_bytes() for n in names], [captions[n] for n in names]


def run(options: Namespace) -> None:
    # Without references there is only speed to measure, which takes fewer images.
    each = BATCH_SIZE * max(1, round(options.share * IMAGES / options.rounds / BATCH_SIZE))
    each = each if options.data else BATCH_SIZE
    count = each * options.rounds
    jpegs, references = (
        flickr(options.data, count) if options.data else (web_jpegs(None, count), [])
    )
    if not options.data:
        print("Speed only. For CIDEr, give DATA: a folder with flickr8k/test.csv.")
    torch.set_num_threads(CORES)
    stock, ours, theirs, our_texts, their_texts = Stock(), [], [], [], []
    stock.caption([Image.open(io.BytesIO(jpegs[0]))])
    with new_fleet(captions=True) as fleet:
        put_all(fleet, ((f"{n // each}/{n}.jpg", jpeg) for n, jpeg in enumerate(jpegs)))
        put_all(fleet, [("warm-up/0.jpg", jpegs[0])])
        fleet.next_second()
        fleet.dispatcher()
        fleet.worker(faults=False)
        captioner = fleet.worker("caption", faults=False)
        scan_rate(fleet, "warm-up/", 1)
        for number in range(options.rounds):
            # Tag the images before the clock starts.
            captioner.freeze()
            fleet.json("scan", f"{number}/")
            eventually(lambda: fleet.app.ledger.counts()[State.WAITING, Stage.CAPTION] == each)
            ours.append(rate_of(captioner.thaw, lambda: done(fleet), each))

            numbers = range(number * each, (number + 1) * each)
            our_texts += [fleet.record(f"{number}/{n}.jpg")["caption"]["text"] for n in numbers]
            images = [Image.open(io.BytesIO(jpegs[n])).convert("RGB") for n in numbers]
            started = time.monotonic()
            for at in range(0, each, BATCH_SIZE):
                their_texts += stock.caption(images[at : at + BATCH_SIZE])
            theirs.append(each / (time.monotonic() - started))
            print(f"Round {number + 1}: {ours[-1]:.2f} against {theirs[-1]:.2f}", flush=True)

    for name, rates, texts in (("Pixmill", ours, our_texts), ("generate", theirs, their_texts)):
        cider = f", CIDEr {score_captions(texts, references)['cider']:.3f}" if references else ""
        print(f"  {name:9} {spread(rates)} captions/s{cider}")
    same = sum(one == other for one, other in zip(our_texts, their_texts, strict=True))
    print(
        f"  ratio     {ratios(ours, theirs)}. Of {count} captions, {same} are word for word alike."
    )
