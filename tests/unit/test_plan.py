"""What `plan` decides for each kind of record, as a table."""

import pytest

from pixmill.pipeline.analyze import AnalyzeNeeds
from pixmill.pipeline.caption import CaptionNeeds
from pixmill.pipeline.plan import plan
from pixmill.results.config import Choice, default_models
from pixmill.results.records import Record
from pixmill.state.entries import Mode
from pixmill_models.checkpoints import Checkpoint
from pixmill_models.runtime.names import Role

NEW, OLD = (Checkpoint(source=name, revision="1") for name in ("new", "old"))
CAPTIONER = {Role.CAPTIONER: Choice(name="c", model="captioner")}
SECOND = {Role.EMBEDDER: Choice(name="s", model="second")}


def models(**changes):
    defaults = {"backbone": NEW, "captions": False, "chosen": CAPTIONER}
    return default_models().model_copy(update=defaults | changes)


NEEDS = {
    "analyze": AnalyzeNeeds(models(), tagger="tagger"),
    "captioned": AnalyzeNeeds(models(captions=True), tagger="tagger"),
    "second": AnalyzeNeeds(models(chosen=SECOND), tagger="tagger"),
    "changing": AnalyzeNeeds(models(outgoing=OLD), tagger="tagger", optional=["old@1"]),
    "caption": CaptionNeeds(models(captions=True)),
}


def record(vectors="new@1", tags="tagger", caption=None, replaced=None, failed=None, blames=""):
    fields = {
        "source": {"bucket": "b", "key": "a.jpg", "etag": "1", "bytes": 1},
        "embeddings": [{"model": name, "vector": ""} for name in vectors.split()] or None,
        "tags": tags and {"model": tags, "items": []},
        "caption": caption and {"model": caption, "text": "A cat."},
        "replaced_captions": replaced and [{"model": replaced, "text": "A dog."}],
        "error": failed and {"stage": failed, "code": "c", "message": "", "models": blames.split()},
    }
    return Record.model_validate(fields)


TAGGED, WHOLE = record(), record(caption="captioner")
BAD_FILE = record(vectors="", tags=None, failed="analyze")
FAILED_REDO = record(failed="analyze")
NO_CAPTION = record(failed="caption", blames="captioner")

# What the stage needs, the record, the mode; and the models to run, the write, or where it goes.
TABLE = [
    ("analyze", None, "WORK", "run new@1 tagger"),
    ("analyze", None, "VERIFY", "cancelled analyze"),
    ("analyze", TAGGED, "WORK", "done analyze"),
    ("analyze", TAGGED, "VERIFY", "done analyze"),
    ("analyze", TAGGED, "RETRY", "done analyze"),
    ("analyze", TAGGED, "REDO", "run new@1 tagger"),
    ("analyze", TAGGED, "REDO_ANALYZE", "run new@1 tagger"),
    ("analyze", TAGGED, "REDO_CAPTION", "done analyze"),
    # Other models made the record.
    ("analyze", record(tags="other"), "WORK", "run tagger"),
    ("analyze", record(tags="other"), "VERIFY", "cancelled analyze"),
    ("analyze", record(vectors="old@1"), "WORK", "run new@1 tagger"),
    ("analyze", record(vectors="new@1 old@1"), "WORK", "write trimmed"),
    ("analyze", record(vectors="new@1 second"), "VERIFY", "write trimmed"),
    ("second", None, "WORK", "run new@1 second tagger"),
    ("second", TAGGED, "WORK", "run second"),
    ("second", record(vectors="new@1 second"), "WORK", "done analyze"),
    ("changing", None, "WORK", "run new@1 tagger old@1"),
    ("changing", record(vectors="old@1"), "WORK", "run new@1 tagger"),
    ("changing", record(vectors="new@1 old@1"), "REDO", "run new@1 tagger"),
    ("changing", TAGGED, "WORK", "done analyze"),
    # Failures.
    ("analyze", BAD_FILE, "WORK", "failed analyze"),
    ("analyze", BAD_FILE, "VERIFY", "failed analyze"),
    ("analyze", BAD_FILE, "REDO_CAPTION", "failed analyze"),
    ("analyze", BAD_FILE, "RETRY", "run new@1 tagger"),
    ("analyze", FAILED_REDO, "WORK", "failed analyze"),
    ("analyze", FAILED_REDO, "RETRY", "run new@1 tagger"),
    ("second", record(failed="analyze", blames="second"), "WORK", "failed analyze"),
    ("second", record(failed="analyze", blames="second"), "RETRY", "run second"),
    ("analyze", record(failed="analyze", blames="second"), "WORK", "write restored"),
    ("analyze", NO_CAPTION, "WORK", "done analyze"),
    # On to the next stage.
    ("captioned", TAGGED, "WORK", "waiting caption"),
    ("captioned", TAGGED, "VERIFY", "cancelled caption"),
    ("captioned", WHOLE, "WORK", "done analyze"),
    ("captioned", WHOLE, "REDO_CAPTION", "waiting caption"),
    ("captioned", record(caption="other", replaced="captioner"), "WORK", "waiting caption"),
    ("captioned", NO_CAPTION, "WORK", "failed caption"),
    ("captioned", NO_CAPTION, "RETRY", "waiting caption"),
    # The caption stage.
    ("caption", None, "WORK", "waiting analyze"),
    ("caption", record(vectors="old@1"), "WORK", "waiting analyze"),
    ("caption", FAILED_REDO, "WORK", "waiting analyze"),
    ("caption", TAGGED, "WORK", "run captioner"),
    ("caption", TAGGED, "VERIFY", "cancelled caption"),
    ("caption", WHOLE, "WORK", "done caption"),
    ("caption", WHOLE, "REDO_ANALYZE", "done caption"),
    ("caption", WHOLE, "REDO", "run captioner"),
    ("caption", record(caption="other"), "WORK", "run captioner"),
    ("caption", record(caption="other", replaced="captioner"), "WORK", "write restored"),
    ("caption", record(caption="other", replaced="captioner"), "REDO_CAPTION", "run captioner"),
    ("caption", NO_CAPTION, "WORK", "failed caption"),
    ("caption", NO_CAPTION, "RETRY", "run captioner"),
    ("caption", record(failed="caption", blames="other"), "WORK", "run captioner"),
]


@pytest.mark.parametrize(("needs", "stored", "mode", "expected"), TABLE)
def test_the_plan_for_a_record(needs, stored, mode, expected):
    made = plan(NEEDS[needs], stored, Mode[mode])
    if to := made.destination:
        assert (made.outcome, bool(to.failure)) == ("unchanged", to.state == "failed")
        assert f"{to.state} {to.stage}" == expected
    else:
        assert (f"run {' '.join(made.run)}" if made.run else f"write {made.outcome}") == expected
        assert {*NEEDS[needs].required} <= {*made.run, *made.keep}
