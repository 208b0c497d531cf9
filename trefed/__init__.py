"""Exact, securely aggregated statistics across Trusted Research Environments, on Flower."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trefed.api.federation import Federation, connect, load, simulate
    from trefed.api.rehearsal import dummy_sites

__version__ = "0.1.0"
__all__ = ["Federation", "connect", "dummy_sites", "load", "simulate"]

# Flower and Ray read these as they load, and every process that trefed starts inherits them.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    RAY_USAGE_STATS_ENABLED="0",
)


def __getattr__(name: str) -> Any:
    # Loading on first use keeps `trefed --help` quick.
    if name in __all__:
        module = "rehearsal" if name == "dummy_sites" else "federation"
        return getattr(import_module(f"trefed.api.{module}"), name)
    raise AttributeError(f"module 'trefed' has no attribute {name!r}")
