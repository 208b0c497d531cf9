"""Libraries that come with an optional extra."""

from importlib import import_module
from typing import Any

from trefed.errors import TrefedError


class MissingExtraError(TrefedError, ImportError):
    """A library that only some work needs is not installed."""


def require(module: str, extra: str) -> Any:
    """Import a module, or say which extra installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise MissingExtraError(
            f"this needs {module}, which is not installed; run: pip install 'trefed[{extra}]'"
        ) from None
