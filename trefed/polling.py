"""How often to ask again."""

import time
from collections import deque
from collections.abc import Iterator

# For this long after some work, more is likely: an analyst is fitting one model after another.
_ALERT_FOR = 300.0
_AT_REST = 0.5
# Requests closer together than this are an analysis's rounds, and not reminders of a review.
_QUICK = 1.5


def next_pause(waited: float, *, shortest: float = 0.01, longest: float = 0.1) -> float:
    """Return the time from one poll to the next, which grows with the wait."""
    longest = min(longest, _AT_REST) if waited < _ALERT_FOR else _AT_REST
    return max(min(waited / 4, longest), shortest)


class Pace:
    """Times the polls for a message that comes round after round.

    A poll costs the SuperLink as much as a message does, and delays whatever queues behind it. So
    the first one waits for a little less than the shortest of the last few waits.
    """

    def __init__(self, shortest: float, longest: float = 0.1) -> None:
        self._shortest, self._longest = shortest, longest
        self._recent = deque([0.0], maxlen=3)
        self.begin()
        self._last_quick = self._began

    def begin(self) -> None:
        """Start to wait for the next message."""
        self._began, self._slept = time.monotonic(), 0.0
        self._due = self._began + min(0.8 * min(self._recent), _AT_REST)

    def wait(self) -> None:
        """Sleep until the next poll is due."""
        pause = max(self._due - time.monotonic(), 0.0)
        time.sleep(pause)
        self._slept, now = self._slept + pause, time.monotonic()
        longest = self._longest if now - self._last_quick < _ALERT_FOR else _AT_REST
        self._due = now + next_pause(now - self._began, shortest=self._shortest, longest=longest)

    def found(self) -> None:
        """Note that the last poll found the message."""
        self._recent.append(self._slept)
        if time.monotonic() - self._began < _QUICK:
            self._last_quick = time.monotonic()


def polls(timeout: float = float("inf")) -> Iterator[float]:
    """Yield the time waited so far, until it is up."""
    began = time.monotonic()
    while (waited := time.monotonic() - began) < timeout:
        yield waited
        time.sleep(next_pause(waited))
