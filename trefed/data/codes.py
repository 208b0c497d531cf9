"""Matching values to a study's code lists."""

import re
import unicodedata

import polars as pl

from trefed.data.columns import as_text
from trefed.errors import Reason, Refusal
from trefed.formula.literals import level_number
from trefed.options.codelists import CodeList

CODES_AS_NUMBERS = Reason(
    "codes_as_numbers",
    "'{subject}' matches codes such as 'E11', '007' or '250.0' to a column that it stores as "
    "numbers; check the column, or have the site store it as text",
)

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


def is_whole(code: str) -> bool:
    """Tell whether a code is how a column of whole numbers spells one."""
    return bool(_WHOLE.fullmatch(code))


def check_numbered(codelist: CodeList, subject: str) -> None:
    """Refuse a list that would quietly miss its codes in a column of numbers."""
    others = [code for code in codelist.codes if not is_whole(code)]
    if len(others) == len(codelist.codes) or any(level_number(k) is not None for k in others):
        raise Refusal(CODES_AS_NUMBERS, subject)


def spellings(text: str) -> list[str]:
    """Return both ways to write its accents, since not every engine can normalise them."""
    return list(dict.fromkeys(unicodedata.normalize(form, text) for form in ("NFC", "NFD")))


def categories(values: pl.Series, codelist: CodeList) -> pl.Series:
    """Return the category of the longest code that matches, or else that code, or else null."""
    text = as_text(values)
    named = codelist.categories or {code: code for code in codelist.codes}
    starts = [text]
    if codelist.match == "prefix":
        starts = [text.str.head(n) for n in sorted(set(map(len, named)), reverse=True)]
    found = (start.replace_strict(named, default=None, return_dtype=pl.String) for start in starts)
    return pl.select(pl.coalesce(*found)).to_series()
