"""Which captioner and prompt a fleet gets, and that no upgrade changes them."""

import json
import shutil

import pytest

from pixmill.results.config import Models, default_models, models_with_settings
from pixmill.settings import Settings
from pixmill_models.checkpoints import SMOLVLM_256M
from pixmill_models.text import prompts

# As stored before captions had openings.
OLD = Models.model_validate(
    {
        "backbone": {
            "source": "google/siglip2-base-patch16-224",
            "revision": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        },
        "words": ["cat"],
        "word_prompt": "a photo of a {}.",
        "captioner": {
            "source": "HuggingFaceTB/SmolVLM-256M-Instruct",
            "revision": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
        },
        "caption_prompt": "Write a short one-sentence caption for this photo.",
        "captions": True,
        "chosen": {},
        "outgoing": None,
    }
)


def naming(captioner, stored):
    models = models_with_settings(stored, Settings(captioner=captioner and str(captioner)))
    return Models.model_validate_json(models.model_dump_json())


def folder_with(path, *, width):
    path.mkdir(parents=True)
    config = {"model_type": "idefics3", "text_config": {"hidden_size": width}}
    (path / "config.json").write_text(json.dumps(config))
    (path / "model.safetensors").write_text(f"weights of width {width}")
    return path


@pytest.mark.parametrize("captioner", [None, SMOLVLM_256M.source])
def test_an_older_fleet_keeps_its_captions_and_its_digest(captioner):
    models = naming(captioner, OLD)
    assert models.caption_model == f"{SMOLVLM_256M.source}@d039ab0d4b93+prompt:19e7cec5"
    assert (models.models_digest, models.caption_openings) == ("dda09e34", ())


def test_default_takes_the_default_model_with_its_prompt_and_changes_nothing_else():
    default = default_models()
    for stored in (OLD, OLD.model_copy(update={"captioner": default.captioner})):
        models = naming("default", stored)
        assert models.caption_model == default.caption_model != stored.caption_model
        assert (models.words, models.word_recipe) == (OLD.words, OLD.word_recipe)
        assert naming("default", models) == models


def test_the_small_model_gets_its_own_prompt():
    models = naming(SMOLVLM_256M.source, default_models())
    assert (models.captioner, models.caption_prompt) == (SMOLVLM_256M, prompts.SMALL_MODEL_CAPTION)
    assert models.caption_openings == prompts.OPENINGS
    assert models.caption_model != OLD.caption_model


@pytest.mark.parametrize(
    ("width", "prompt"), [(576, prompts.SMALL_MODEL_CAPTION), (960, prompts.CAPTION)]
)
def test_a_folder_gets_the_prompt_for_its_size(tmp_path, width, prompt):
    assert naming(folder_with(tmp_path / "m", width=width), OLD).caption_prompt == prompt


def test_weights_that_only_moved_keep_their_prompt(tmp_path):
    folder = folder_with(tmp_path / "here/m", width=960)
    stored = OLD.model_copy(update={"captioner": naming(folder, OLD).captioner})
    moved = naming(shutil.copytree(folder, tmp_path / "there/m"), stored)
    assert moved.captioner.source == str(tmp_path / "there/m")
    assert moved.caption_model == stored.caption_model
