"""Advancing several iterators in threads."""

from threading import Event

import pytest

from hpo.ensemble.threads import advance_in_threads


def test_no_iterator_waits_for_the_step_of_another():
    finished = Event()

    def iter_leading_steps():
        yield "a"
        finished.set()
        yield "b"

    def iter_lagging_steps():
        yield finished.wait(timeout=60)
        yield False

    with advance_in_threads([iter_lagging_steps(), iter_leading_steps()], 2) as steps:
        assert list(steps) == [(True, "a"), (False, "b")]


def test_error_of_an_iterator_reaches_the_caller():
    iterators = [iter([1, 2, 3]), map(int, ["1", "x", "3"])]
    with pytest.raises(ValueError, match="'x'"), advance_in_threads(iterators, 3) as steps:
        list(steps)
