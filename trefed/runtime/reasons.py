"""A refusal travels as a code, and the coordinator has its wording only from the site's modules."""

from importlib import import_module


def load_reasons() -> None:
    """Import the modules that can refuse any method and need no extra. A method brings its own."""
    for module in ("runtime.client_app", "data.readers.delimited", "data.readers.sheets"):
        import_module(f"trefed.{module}")
