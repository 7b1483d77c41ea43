from pixmill.worker.pace import Pace


def test_quick_batches_size_the_next_batch_but_promise_no_early_end():
    pace = Pace()
    pace.add(0.1, completed=100, decoded=0)
    assert (pace.recent, pace.expected) == (0.001, None)
    pace.add(2, completed=4, decoded=4)
    pace.add(0.1, completed=100, decoded=1)
    assert pace.expected == 0.5


def test_a_long_run_of_quick_batches_sets_the_pace_until_its_backlog_ends():
    pace = Pace()
    pace.add(2, completed=4, decoded=4)
    for _ in range(4):
        pace.add(3, completed=3000, decoded=0)
    assert pace.expected < 0.002
    pace.rest()
    assert pace.expected == 0.5
