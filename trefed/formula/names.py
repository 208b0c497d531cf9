"""When two spellings name the same column."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=2**16)
def folded(name: str) -> str:
    """Return what is left of a name without its case, spaces, dots and underscores."""
    return re.sub(r"[\s_.]+", "", unicodedata.normalize("NFKC", name).casefold())
