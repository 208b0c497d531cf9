"""How many polls a round costs, and how late they find it, on a made-up clock."""

from types import SimpleNamespace

import pytest

from trefed import polling

SHORTEST, LONGEST = 0.03, 0.075


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(polling, "time", clock)
    return clock


def await_each(clock, waits):
    """Return the polls that each message took, and how long it lay there."""
    pace, found = polling.Pace(SHORTEST, LONGEST), []
    for wait in waits:
        pace.begin()
        arrives, polls = clock.now + wait, 0
        while not polls or clock.now < arrives:
            pace.wait()
            polls += 1
        pace.found()
        found.append((polls, clock.now - arrives))
    return found


def test_steady_rounds_take_few_polls_and_are_found_promptly(clock):
    settled = await_each(clock, [0.3] * 20)[5:]
    assert max(polls for polls, _ in settled) <= 3
    assert max(late for _, late in settled) <= LONGEST


def test_a_pause_for_thought_delays_no_later_round(clock):
    found = await_each(clock, [0.05] * 4 + [60] + [0.05] * 4)
    assert max(late for _, late in found) <= LONGEST


def test_a_reply_that_is_always_there_is_never_slept_for(clock):
    await_each(clock, [0.0] * 5)
    assert clock.now == 0


def test_reminders_of_a_review_do_not_keep_a_node_on_alert(clock):
    (first, _), *_, (last, _) = await_each(clock, [60] * 10)
    assert first > 60 / LONGEST
    assert last < 60 * 2.5
