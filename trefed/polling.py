"""How often to ask again."""

import time
from collections.abc import Iterator

# For this long after some work, more is likely: an analyst is fitting one model after another.
_ALERT_FOR = 300.0
_AT_REST = 0.5


def next_pause(
    waited: float, usual: float = 0.0, *, shortest: float = 0.01, longest: float = 0.1
) -> float:
    """Return how long to sleep before the next poll.

    Each poll costs the SuperLink as much as a message does. So sleep through most of the `usual`
    wait, then poll often, and less often the longer the wait.
    """
    longest = min(longest, _AT_REST) if waited < _ALERT_FOR else _AT_REST
    return max(0.8 * min(usual, 0.6) - waited, min(waited / 8, longest), shortest)


def polls(timeout: float = float("inf")) -> Iterator[float]:
    """Yield the time waited so far, until it is up."""
    began = time.monotonic()
    while (waited := time.monotonic() - began) < timeout:
        yield waited
        time.sleep(next_pause(waited))
