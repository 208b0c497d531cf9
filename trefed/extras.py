"""Libraries that come with an optional extra."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from trefed.errors import TrefedError

LIBRARIES = {
    "formats": ("fastexcel", "pyreadstat"),
    "linked": ("duckdb", "sqlglot"),
    "neural": ("opacus", "safetensors", "torch"),
    "pandas": ("pandas",),
    "postgres": ("psycopg",),
    "privacy": ("dp_accounting", "opendp"),
    "report": ("docx", "matplotlib"),
    "simulation": ("ray",),
    "spark": ("pyspark",),
    "trees": ("xgboost",),
}


class MissingExtraError(TrefedError, ImportError):
    """A library that only some work needs is not installed."""


def is_installed(extra: str) -> bool:
    """Tell whether an extra's libraries are all here, without loading them."""
    return all(map(find_spec, LIBRARIES[extra]))


def extra_of(module: str) -> str:
    """Return the extra that installs a module, or ''."""
    library = module.partition(".")[0]
    return next((extra for extra, libraries in LIBRARIES.items() if library in libraries), "")


def install_command(extra: str) -> str:
    """Return the command that installs an extra."""
    return f"pip install 'trefed[{extra}]'"


def require(module: str) -> Any:
    """Import a module, or say which extra installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError:
        extra = extra_of(module)
        raise MissingExtraError(
            f"this needs {module}, which is not installed; run: {install_command(extra)}"
        ) from None
