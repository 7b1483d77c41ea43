"""The ledger's script on a real Redis."""

import uuid
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from redis import Redis

from pixmill.results.config import Config, Intake, Scope, default_models
from pixmill.results.records import Failure
from pixmill.stages import Stage
from pixmill.state.entries import NO_RECORD, UNKNOWN, Mode, ObjectChange, Outcome, Priority, State
from pixmill.state.index_queue import IndexQueue
from pixmill.state.ledger import ClaimLimits, Completion, Ledger, OutdatedConfig

CONFIG = Config(
    revision=1,
    models=default_models().model_copy(update={"words": ["cat"]}),
    intake=Intake(since=0),
)
DONE = Completion(state=State.DONE, stage=Stage.ANALYZE, outcome=Outcome.DONE, etag="v1")


@pytest.fixture
def redis(servers):
    with Redis.from_url(
        servers.stack.variables()["PIXMILL_REDIS_URL"], decode_responses=True
    ) as client:
        yield client


def new_ledger(redis):
    ledger = Ledger(redis, f"{uuid.uuid4().hex}:")
    ledger.mirror(CONFIG)
    return ledger


@pytest.fixture
def ledger(redis):
    return new_ledger(redis)


def admit(ledger, keys, priority=Priority.LIVE, etag="v1"):
    return ledger.admit([ObjectChange(key=key, etag=etag) for key in keys], CONFIG, priority)[0]


def claim_entries(ledger, batch, stage=Stage.ANALYZE, *, lease=60, models=CONFIG.models, **limits):
    limits = ClaimLimits(**{"most": 100} | limits)
    return ledger.claim(batch, stage, limits, models_digest=models.models_digest, lease=lease)


def claim(*arguments, **options):
    return [entry.key for entry in claim_entries(*arguments, **options)]


def test_a_new_upload_overtakes_a_backfill_in_a_batch_of_its_own(ledger):
    admit(ledger, [f"old-{n}" for n in range(1000)], Priority.BACKFILL)
    assert claim(ledger, "a", live_only=True) == []
    admit(ledger, ["new"])
    assert [claim(ledger, batch, most=2) for batch in "bc"] == [["new"], ["old-0", "old-1"]]


def test_a_partial_batch_waits_and_holds_up_no_backfill(ledger):
    admit(ledger, "ab", Priority.BACKFILL)
    admit(ledger, "n")
    assert [claim(ledger, batch, most=2, wait=60) for batch in "12"] == [["a", "b"], []]


def test_thousands_of_images_go_through_in_single_calls(ledger):
    keys = [f"{n}.jpg" for n in range(9000)]
    assert admit(ledger, keys + keys[:5]) == 9000
    assert sorted(claim(ledger, "b", most=9000)) == sorted(keys)
    assert ledger.complete("b", dict.fromkeys(keys, DONE))[1] == set()
    assert +ledger.counts() == {(State.DONE, Stage.ANALYZE): 9000}


def test_an_image_counts_as_new_only_while_every_record_is_known_to_have_an_entry(ledger):
    def is_new(key):
        admit(ledger, [key])
        (entry,) = claim_entries(ledger, key)
        return entry.record == NO_RECORD

    def list_records():
        assert ledger.begin_listing("token", 60)
        assert ledger.keep_listing("token", 60, adopted=1)

    assert not is_new("before the records are listed")
    list_records()
    assert is_new("after that")
    ledger.release("after that")
    assert [entry.record for entry in claim_entries(ledger, "again")] == [UNKNOWN]

    ledger.mirror(CONFIG.with_intake(scanned=[Scope()]).model_copy(update={"revision": 2}))
    assert is_new("after a scan")
    ledger.mirror(CONFIG.with_intake(exclude=["a/"]).model_copy(update={"revision": 3}))
    assert not is_new("after a change of prefixes")
    list_records()
    ledger.call_for_listing(may_lack_entries=True)
    assert not is_new("after a restart of Redis")


def test_a_second_order_to_redo_does_not_undo_the_first(ledger):
    admit(ledger, ["a"])
    for mode in (Mode.REDO_ANALYZE, Mode.REDO_CAPTION, Mode.VERIFY):
        ledger.revisit(["a"], mode)
    assert all(map(ledger.entries(["a"])[0].mode.redoes, Stage))


def test_a_small_backlog_is_shared_among_the_processes(ledger):
    admit(ledger, "abcdefghij")
    assert len(claim(ledger, "b", processes=4)) == 3
    assert len(claim(ledger, "c", processes=4, fewest=5)) == 5


def test_only_the_holder_can_complete_and_only_once(ledger):
    admit(ledger, "a")
    claim(ledger, "late", lease=0)
    assert ledger.recover(lapsed=True) == ["late"]
    claim(ledger, "next")

    accepted = [not ledger.complete(batch, {"a": DONE})[1] for batch in ("late", "next", "next")]

    assert accepted == [False, True, False]
    assert not ledger.renew("late", 60)
    assert ledger.outcomes() == {(Stage.ANALYZE, Outcome.DONE): 1}


def test_the_images_of_a_lapsed_lease_come_back_one_at_a_time(ledger):
    admit(ledger, "abc")
    claim(ledger, "dead", lease=0)
    admit(ledger, "xy")
    ledger.recover(lapsed=True)
    assert claim(ledger, "beside another", is_idle=False) == []
    assert [claim(ledger, batch) for batch in "1234"] == [["a"], ["b"], ["c"], ["x", "y"]]


def test_an_image_overwritten_while_held_waits_for_its_holder_and_then_starts_again(ledger):
    admit(ledger, "a")
    claim(ledger, "first")
    admit(ledger, "a", etag="v2")
    assert claim(ledger, "second") == []
    ledger.complete("first", {"a": DONE})
    assert claim(ledger, "second") == ["a"]


def test_a_worker_with_other_models_gets_nothing(ledger):
    admit(ledger, "a")
    assert claim(ledger, "b", models=CONFIG.with_models(captions=False).models) == []


def test_an_older_config_neither_replaces_a_newer_one_nor_undoes_a_cancel(ledger):
    ledger.mirror(CONFIG.with_intake(since=5.0).model_copy(update={"revision": 2}))
    ledger.mirror(CONFIG)
    assert ledger.config().intake.since == 5
    with pytest.raises(OutdatedConfig):
        admit(ledger, "a")


def test_a_cancel_halts_all_work_until_someone_has_carried_it_out(ledger):
    admit(ledger, "ab")
    ledger.mirror(CONFIG.with_intake(since=5.0).model_copy(update={"revision": 2}))
    assert claim(ledger, "b") == []

    ledger.sweep()
    ledger.revisit(["c"], Mode.WORK)
    ledger.sweep()

    assert (ledger.cancelled(), claim(ledger, "b")) == (2, ["c"])


def test_an_image_that_storage_keeps_failing_for_gives_up_its_place(ledger):
    admit(ledger, "a")
    admit(ledger, "b", Priority.BACKFILL)
    for batch in ("first", "second"):
        assert claim(ledger, batch, most=1) == ["a"]
        ledger.complete(batch, {}, postponed={"a": 0})
        ledger.recover(lapsed=False)
    (entry,) = ledger.entries(["a"])
    assert (entry.priority, entry.stalls, entry.tries) == (Priority.BACKFILL, 2, 0)
    assert entry.time >= ledger.entries(["b"])[0].time


KEYS = ["a", "b c", "d/*", 'é\n"\\\0']
keys = st.sampled_from(KEYS)
batches = st.sampled_from(["one", "two", "three"])
FAILURE = Failure(stage="analyze", code="corrupt", message="It is corrupt.")


class LedgerMachine(RuleBasedStateMachine):
    """Whatever happens in whatever order, the books balance and all work can still be finished."""

    def __init__(self, redis):
        super().__init__()
        self.redis, self.ledger, self.config = redis, new_ledger(redis), CONFIG
        self.queue = IndexQueue(redis, self.ledger.namespace, lease=60)
        self.accepted = 0
        # Keys of which there has been news since a worker last began on them.
        self.unseen = set()

    @rule(
        key=keys,
        etag=st.sampled_from(["v1", "v 2", None]),
        known_only=st.booleans(),
        is_live=st.booleans(),
    )
    def admit(self, key, etag, known_only, is_live):
        priority = Priority.LIVE if is_live else Priority.BACKFILL
        changes = [ObjectChange(key=key, etag=etag)]
        if self.ledger.admit(changes, self.config, priority, known_only=known_only)[0]:
            self.unseen.add(key)

    @rule(key=keys, mode=st.sampled_from(Mode))
    def revisit(self, key, mode):
        self.ledger.revisit([key], mode)
        self.unseen.add(key)

    @rule(
        batch=batches,
        stage=st.sampled_from(Stage),
        most=st.integers(1, 3),
        lease=st.sampled_from([0, 60]),
    )
    def claim(self, batch, stage, most, lease):
        options = {"models": self.config.models, "most": most, "lease": lease}
        entries = claim_entries(self.ledger, batch, stage, **options)
        assert len(entries) <= most
        self.unseen -= {entry.key for entry in entries}

    @rule(
        batch=batches,
        state=st.sampled_from(sorted(set(State) - {State.HELD})),
        stage=st.sampled_from(Stage),
        fates=st.tuples(*[st.sampled_from(["done", "done", "postponed", "suspect", None])] * 4),
    )
    def complete(self, batch, state, stage, fates=("done",) * 4):
        completion = Completion(
            state=state, stage=stage, outcome=Outcome.DONE, etag="v1", failure=FAILURE
        )
        done, postponed, suspects = (
            [key for key, fate in zip(KEYS, fates, strict=True) if fate == one]
            for one in ("done", "postponed", "suspect")
        )
        held = self.ledger.held(batch)
        _, late = self.ledger.complete(
            batch,
            {key: completion for key in done if key in held or batch != "last"},
            postponed=dict.fromkeys(postponed, 0),
            suspects=suspects,
            rows=b"rows",
        )
        assert not late & held
        self.accepted += len(held & set(done))

    @rule(batch=batches)
    def attempt(self, batch):
        self.ledger.attempt(batch)

    @rule(most=st.integers(1, 4), is_late=st.booleans())
    def index(self, most, is_late):
        self.queue.done("another" if is_late else "writer", self.queue.take("writer", most))

    @rule(batch=batches)
    def release(self, batch):
        self.ledger.release(batch)

    @rule(lapsed=st.booleans())
    def recover(self, lapsed):
        self.ledger.recover(lapsed=lapsed)

    @rule(is_swept=st.booleans())
    def cancel(self, is_swept):
        self.reconfigure(self.config.with_intake(since=self.config.intake.since + 1))
        if is_swept:
            self.sweep()

    @rule()
    def sweep(self):
        if self.redis.hexists(f"{self.ledger.namespace}control", "sweep"):
            self.unseen.clear()
        self.ledger.sweep()

    def reconfigure(self, config):
        self.config = config.model_copy(update={"revision": config.revision + 1})
        self.ledger.mirror(self.config)

    @rule()
    def demote(self):
        self.ledger.demote_waiting()

    @rule()
    def change_models(self):
        models = self.config.models.model_copy(update={"captions": not self.config.models.captions})
        self.reconfigure(self.config.model_copy(update={"models": models}))

    @invariant()
    def the_books_balance(self):
        space = self.ledger.namespace
        entries = [entry for page in self.ledger.pages() for entry in page]
        priorities = [
            f"{space}waiting:{stage}:{priority}" for stage in Stage for priority in Priority
        ]
        queued = [
            key
            for priority in [*priorities, f"{space}later"]
            for key in self.redis.zrange(priority, 0, -1)
        ]
        held = [
            key
            for one in self.ledger.batches()
            for key in self.redis.smembers(f"{space}batch:{one}")
        ]

        def those(state):
            return sorted(entry.key for entry in entries if entry.state is state)

        assert +self.ledger.counts() == Counter((entry.state, entry.stage) for entry in entries)
        assert sorted(queued) == those(State.WAITING)
        assert sorted(held) == those(State.HELD)
        assert sorted(self.ledger.failures()) == those(State.FAILED)
        assert self.ledger.outcomes().total() == self.accepted
        assert self.unseen <= {entry.key for entry in entries if entry.is_pending}

    def teardown(self):
        self.sweep()
        for batch in self.ledger.batches():
            self.ledger.release(batch)
        self.ledger.recover(lapsed=True)
        for stage in [*Stage, Stage.ANALYZE]:
            while self.ledger.claimable(stage)[0]:
                self.claim("last", stage, 3, 60)
                self.complete("last", State.DONE, stage)
        assert not any(entry.is_pending for page in self.ledger.pages() for entry in page)
        self.index(100, is_late=False)
        rows = f"{self.ledger.namespace}index:rows"
        assert (self.queue.size()[0], self.redis.keys(f"{rows}:*")) == (0, [])
        assert self.redis.hgetall(rows) in ({}, {"bytes": "0"})


def test_the_books_balance_whatever_happens(redis):
    quick = settings(max_examples=60, stateful_step_count=40)
    run_state_machine_as_test(lambda: LedgerMachine(redis), settings=quick)


def test_a_caption_made_between_two_switches_is_looked_at_again(ledger):
    other = CONFIG.models.model_copy(update={"caption_prompt": "Another."})
    admit(ledger, "a")
    claim(ledger, "first")
    ledger.complete("first", {"a": replace(DONE, state=State.WAITING, stage=Stage.CAPTION)})

    ledger.mirror(CONFIG.model_copy(update={"revision": 2, "models": other}))
    claim(ledger, "second", Stage.CAPTION, models=other)
    ledger.mirror(CONFIG.model_copy(update={"revision": 3}))
    ledger.complete("second", {"a": replace(DONE, stage=Stage.CAPTION)})

    assert claim(ledger, "third") == ["a"]
