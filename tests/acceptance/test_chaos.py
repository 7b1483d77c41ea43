"""A short `make chaos`, with every kind of fault once."""

import pytest

from tests.chaos import run_chaos

pytestmark = pytest.mark.full


def test_after_chaos_the_audit_finds_nothing_wrong(tmp_path):
    assert run_chaos(tmp_path, images=400, faults=16, seed=1, captions=True) == []


def test_without_recovery_the_audit_finds_lost_images(tmp_path):
    problems = run_chaos(tmp_path, images=400, faults=16, seed=1, captions=False, recovery=False)
    assert any(problem.startswith("missing") for problem in problems)
