"""A named list of codes, as it travels inside a study."""

import hashlib
import unicodedata
from collections.abc import Mapping
from numbers import Integral
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from trefed.options.report import is_none
from trefed.options.settings import Settings

MAX_CODES = 100_000
MAX_CODELISTS = 1_000
_LONGEST, _LONGEST_PREFIX = 255, 40


def _as_code(given: Any) -> str:
    """Tidy a code as a table's text is tidied."""
    if isinstance(given, Integral) and not isinstance(given, bool):
        return str(given)
    if not isinstance(given, str):
        raise ValueError(f"codes and categories are text, so write {given!r} in quotes")
    code = unicodedata.normalize("NFC", given).replace("\u00a0", " ").strip()
    if not code or len(code) > _LONGEST or not code.isprintable():
        raise ValueError(f"{given[:40]!r} must be 1 to {_LONGEST} printable characters")
    return code


Code = Annotated[str, BeforeValidator(_as_code)]


class CodeList(Settings):
    """Codes that match a value exactly, or its start. Case counts.

    It may be written as a bare list, and `codes` as a table of each code's category.
    """

    codes: Annotated[list[Code], Field(min_length=1, max_length=MAX_CODES)]
    match: Literal["exact", "prefix"] = "exact"
    categories: dict[Code, Code] | None = Field(default=None, exclude_if=is_none)

    @model_validator(mode="before")
    @classmethod
    def _in_full(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return {"codes": given}
        if isinstance(given, Mapping) and isinstance(given.get("codes"), Mapping):
            return {"categories": given["codes"], **given, "codes": list(given["codes"])}
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.categories is not None and self.categories.keys() != set(self.codes):
            raise ValueError("each code must have a category, and nothing else may")
        for code in self.codes:
            if code.endswith(("*", "%")) and self.match == "prefix":
                raise ValueError(f"a prefix needs no wildcard; write {code!r} without it")
        if self.match == "prefix" and max(map(len, self.codes)) > _LONGEST_PREFIX:
            raise ValueError(f"a prefix has at most {_LONGEST_PREFIX} characters")
        return self

    @property
    def digest(self) -> str:
        """What identifies it, in whatever order its codes are listed."""
        listed = sorted((self.categories or dict.fromkeys(self.codes, "")).items())
        return hashlib.sha256(repr((self.match, listed)).encode()).hexdigest()

    @property
    def levels(self) -> list[str]:
        """Its categories, in the order in which they first appear."""
        return list(dict.fromkeys((self.categories or {}).values()))
