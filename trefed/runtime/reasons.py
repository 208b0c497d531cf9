"""A refusal travels as a code, and the coordinator has its wording only from the site's modules."""

from importlib import import_module
from pkgutil import iter_modules

from trefed.data import readers


def load_reasons() -> None:
    """Import the modules that can refuse any method. A method brings its own."""
    import_module("trefed.runtime.client_app")
    for module in iter_modules(readers.__path__):
        import_module(f"{readers.__name__}.{module.name}")
