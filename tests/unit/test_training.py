"""What the methods share, and what each promises beyond learning."""

import random
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.colours import labelled
from harness.small_models import trained_on_colours
from pixmill_models.checkpoints import BACKBONES, SIGLIP2, pin
from pixmill_models.evaluation.tags import evaluate_tags
from pixmill_models.inputs import Context, Extractor, distinct, prepare
from pixmill_models.methods import METHODS, gan_w, vgg_na
from pixmill_models.pixels import Square
from pixmill_models.runtime.errors import ModelError
from pixmill_models.training.cards import Card, Trained
from pixmill_models.training.loop import TrainingSpec, learn
from pixmill_models.training.new_words import add_words
from pixmill_models.training.run import Run
from pixmill_models.training.thresholds import per_label_thresholds

needs_gensim = pytest.mark.skipif(not find_spec("gensim"), reason="this Python has no gensim")
GAN_W = pytest.param("gan-w", marks=needs_gensim)


def run_of(truth, folder=None, seed=0):
    return Run(
        inputs=np.zeros((len(truth), 1)),
        labels=[str(label) for label in range(truth.shape[1])],
        truth=truth,
        captions=[],
        backbone=SIGLIP2,
        seed=seed,
        folder=folder,
        context=Context(),
    )


@given(st.lists(st.integers(0, 5), min_size=10, max_size=700), st.integers(0, 9))
def test_every_image_is_learned_from_or_held_out_and_classes_are_spread_evenly(classes, seed):
    run = run_of(np.eye(6, dtype=bool)[classes], seed=seed)
    learning, held = run.split()
    assert sorted([*learning, *held]) == list(range(len(classes)))
    assert 0 < len(held) <= len(classes) / 5 + 1
    parts = run.assign_folds(5)
    counts = np.array([run.truth[parts == part].sum(axis=0) for part in range(5)])
    assert np.ptp(counts, axis=0).max() <= 1


def test_many_small_classes_are_held_out_in_pairs_for_retrieval():
    run = run_of(np.eye(200, dtype=bool).repeat(10, axis=0))
    assert set(run.truth[run.split(together=2)[1]].sum(axis=0)) == {0, 2}


def test_copies_of_an_image_are_scored_as_one_with_all_their_labels(tmp_path):
    (image,) = labelled(tmp_path, [0])
    copies = [replace(image, labels=(label,)) for label in ("beach", "sunset")]
    (one,) = distinct(prepare(copies, Square(side=8, resample=2), Context()))
    assert one.image.labels == ("beach", "sunset")


@pytest.mark.parametrize("method", ["tagger", "thresholds", GAN_W])
def test_the_least_data_that_is_accepted_trains(method, tmp_path, small_backbone):
    def train(examples):
        images = labelled(tmp_path, range(10))
        images = [replace(one, labels=("it",) * (n < examples)) for n, one in enumerate(images)]
        options = {} if method == "thresholds" else {"epochs": 1}
        return trained_on_colours(method, tmp_path, small_backbone, images=images, **options)

    assert train(3).card.labels == ["it"]
    with pytest.raises(ModelError, match="3 or more different images that have a label"):
        train(2)


def test_training_stops_early_and_keeps_its_best_epoch(tmp_path):
    network = torch.nn.Linear(1, 1)
    torch.nn.init.zeros_(network.bias)
    spec = TrainingSpec(
        title="Counting",
        network=network,
        optimizers=[],
        examples=np.arange(16),
        batch_size=1,
        epochs=50,
        patience=2,
        step=lambda _: network.bias.data.add_(1 / 16),
        score=lambda scored: -abs(scored.bias.item() - 3),
    )
    assert learn(run_of(np.ones((16, 1), bool), tmp_path), spec) == [-2, -1, 0, -1, -2]
    assert network.bias.item() == 3


@pytest.mark.parametrize(
    "method", ["tagger", GAN_W, pytest.param("cnn-lstm", marks=pytest.mark.full)]
)
def test_interrupted_training_resumes_to_the_very_same_model(method, tmp_path, small_backbone):
    steps, remarks = [], []

    def train(*, stop_at=None, **options):
        def progress(step, done, total):
            if step not in ("Images", "Words"):
                steps.append(done)
                if done == stop_at:
                    raise KeyboardInterrupt

        steps.clear()
        context = Context(progress=progress, remark=remarks.append)
        return trained_on_colours(method, tmp_path, small_backbone, context, epochs=2, **options)

    unbroken = train()
    with pytest.raises(KeyboardInterrupt):
        train(stop_at=20)
    resumed = train()

    assert steps[0] == 17
    assert "resuming after epoch 1" in remarks[-1]
    assert resumed.card.revision == unbroken.card.revision


def test_the_order_of_the_images_and_copies_of_them_change_nothing(tmp_path, small_backbone):
    images = labelled(tmp_path, range(30))
    shuffled = random.Random(0).sample(images + images[:5], 35)
    first, second, reseeded = (
        trained_on_colours("tagger", tmp_path, small_backbone, images=one, epochs=1, seed=seed).card
        for one, seed in ((images, 0), (shuffled, 0), (images, 1))
    )
    assert (first.revision, first.data) == (second.revision, second.data)
    assert reseeded.revision != first.revision


def test_thresholds_stay_put_on_noise_and_move_on_clear_evidence():
    chance = np.random.default_rng(0)

    def fitted(images, offset):
        logits = chance.normal(0, 2.5, (images, 40)).astype(np.float32)
        truth = chance.logistic(logits) > 0
        return per_label_thresholds(logits + offset, truth, shared=0, shrinkage=2)

    assert np.abs(fitted(100, offset=0)).mean() < 0.25
    assert np.abs(fitted(3000, offset=1.5) - 1.5).mean() < 0.3


@needs_gensim
def test_a_word_is_added_to_gan_w_and_nothing_else_moves(tmp_path, small_backbone):
    backbone = pin(str(small_backbone), BACKBONES)
    old = trained_on_colours("gan-w", tmp_path, small_backbone, epochs=8)

    def with_ruby(seeds):
        return [
            replace(one, labels=(*one.labels, "ruby")) if "red" in one.labels else one
            for one in labelled(tmp_path, seeds)
        ]

    new = add_words(
        old, with_ruby(range(100, 140)), name="more", backbone=backbone, context=Context()
    )

    assert new.card.labels == [*old.card.labels, "ruby"]
    before, after = old.weights(), new.weights()
    for name in before.keys() - {"trained_on"}:
        assert np.array_equal(before[name], after[name][: len(before[name])]), name
    unseen = prepare(
        with_ruby(range(200, 240)), Extractor.of_backbone(backbone, Context()), Context()
    )
    findings = evaluate_tags(METHODS["gan-w"].load(new, "cpu"), unseen)
    # Giving it to every image would have an F1 of 0.6.
    assert next(row["f1"] for row in findings.labels if row["label"] == "ruby") > 0.75

    assert (new.card.scores, new.card.details["most_tags"]) == ({}, old.card.details["most_tags"])
    # As if it had learned classes, and every word had passed its threshold.
    card = new.card.model_copy(update={"details": new.card.details | {"most_tags": 1}})
    served = gan_w.Served(card, after | {"thresholds": after["thresholds"] - 99}, "cpu")
    given = [tag.label for tag in served.tag(after["standard.mean"])]
    assert (len(given), "ruby" in given) == (2, True)

    alone = [replace(one, labels=("island",)) for one in labelled(tmp_path, range(3))]
    with pytest.raises(ModelError, match="never share an image with one: island"):
        add_words(old, alone, name="more", backbone=backbone, context=Context())


@pytest.mark.full
def test_vgg_na_starts_as_imagenets_vgg_16():
    import timm
    from safetensors.torch import load_file

    images = torch.randn(4, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    reference = timm.create_model("vgg16").eval()
    reference.load_state_dict(load_file(vgg_na.VGG16.folder() / "model.safetensors"))
    network = vgg_na.pretrained("vgg-na", images[:2])

    with torch.no_grad():
        ours = network[4][:-1](network[:4](images))
        assert torch.allclose(ours, reference.features[:-1](images), atol=1e-2)
    assert 16e6 < sum(one.numel() for one in network.parameters()) < 18e6


def test_stochastic_pooling_draws_in_proportion_and_gives_its_expectation_at_inference():
    torch.manual_seed(0)
    x = torch.tensor([[0.0, 1.0, 3.0]])
    drawn = vgg_na.three_pools(x.expand(4000, 3), 1, training=True)[:, 2]
    assert vgg_na.three_pools(x, 1, training=False)[0].tolist() == pytest.approx([3, 4 / 3, 2.5])
    assert set(drawn.tolist()) == {1, 3}
    assert drawn.mean().item() == pytest.approx(2.5, abs=0.05)


def test_a_model_of_format_1_opens():
    card = Card.parse(
        b"""{"format": 1, "name": "old", "method": "tagger", "role": "tagger", "labels": ["a", "b"],
        "backbone": "x@1", "options": {"seed": 0, "epochs": 20}, "details": {"most_tags": 15},
        "data": {"digest": "0", "images": 10}, "scores": {}, "created": "2027-01-01T00:00:00Z"}""",
        where="here",
    )
    eye, zeros = np.eye(2, dtype=np.float32), np.zeros(2, np.float32)
    weights = {"mean": zeros, "deviation": zeros + 0.5, "thresholds": zeros + 1}
    weights |= {"hidden.weight": eye, "hidden.bias": zeros, "out.weight": eye, "out.bias": zeros}
    tagger = METHODS["tagger"].load(Trained.sealed(card, weights | {"direct.weight": eye}), "cpu")
    assert [(tag.label, tag.score) for tag in tagger.tag(eye[1])] == [("b", 0.953)]


@pytest.mark.cuda
@pytest.mark.parametrize("method", METHODS)
def test_a_model_trained_on_a_gpu_serves_on_a_cpu(method, tmp_path, small_backbone):
    options = {} if method == "thresholds" else {"epochs": 2}
    context = Context(device="cuda")
    trained = trained_on_colours(method, tmp_path, small_backbone, context, **options)
    cpu, gpu = (METHODS[method].load(trained, device) for device in ("cpu", "cuda"))
    form = cpu.square or Extractor.of_backbone(pin(str(small_backbone), BACKBONES), Context())
    (image,) = (one.input for one in prepare(labelled(tmp_path, [500]), form, Context()))
    if hasattr(cpu, "embed"):
        assert cpu.embed([image]) @ gpu.embed([image]).T > 0.999
    elif hasattr(cpu, "tag"):
        assert [tag.label for tag in cpu.tag(image)] == [tag.label for tag in gpu.tag(image)]
    else:
        assert cpu.caption([image]) == gpu.caption([image])
