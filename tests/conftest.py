import logging
import signal

import pytest
from hypothesis import HealthCheck, settings

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _show_site_logs(monkeypatch):
    """A site keeps tracebacks to itself, but a failing test should show them."""
    monkeypatch.setattr(logging.getLogger("trefed.site"), "propagate", True)
