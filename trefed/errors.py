"""Failures that are safe to show, and the fixed reasons for which a site refuses."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches


class TrefedError(Exception):
    """A failure whose message is written for the user and holds no data value."""


class StudyError(TrefedError, ValueError):
    """A study, or another file of settings, is not valid."""


class AnalysisError(TrefedError):
    """One analysis has no valid result. The study's other analyses go on."""


class DominatedError(AnalysisError):
    """The sites keep withholding totals because a few people carry nearly all the weight."""


class FederationError(TrefedError):
    """The run as a whole cannot go on."""


class PassingError(FederationError):
    """The run can go on from its journal, once the cause is mended."""


def with_way_back(error: Exception, run: str) -> str:
    """Return an error's words, and how to resume the run with this id."""
    return f"{error}. To try again from where it got to, run `trefed attach {run[:8]}`"


_WORDING: dict[str, str] = {}


@dataclass(frozen=True)
class Reason:
    """Why a site refuses. Its code and its wording travel, so neither may come from data.

    The wording may use `{subject}`. Define a reason at module level, beside the check that
    raises it.
    """

    code: str
    wording: str

    def __post_init__(self) -> None:
        if _WORDING.setdefault(self.code, self.wording) != self.wording:
            raise ValueError(f"two reasons share the code {self.code!r}")


class Refusal(TrefedError):  # noqa: N818
    """A site's refusal. Only the reason, `subject` and `near` leave the site.

    `subject` is text from the study and `near` is a column name. Neither may be a data value.
    """

    def __init__(self, reason: Reason, subject: str = "", near: str = "") -> None:
        super().__init__(explain(reason.wording, subject, near))
        self.code, self.subject, self.near = reason.code, subject, near


def wording_of(code: str) -> str:
    """Return the wording of a reason that this process has loaded, as a site that gives it has."""
    return _WORDING.get(code, f"refused ({code}) {{subject}}")


def explain(wording: str, subject: str, near: str) -> str:
    """Put a refusal into words."""
    return wording.replace("{subject}", subject) + did_you_mean(near)


def nearest(word: str, known: Iterable[str]) -> str:
    """Return the known name that `word` is probably a slip for, or ''."""
    by_folded = {name.casefold(): name for name in known}
    matches = get_close_matches(word.casefold(), by_folded, n=5, cutoff=0.65)
    return next((by_folded[name] for name in matches if _is_slip(word.casefold(), name)), "")


def _is_slip(word: str, name: str) -> bool:
    """A short word with another letter is another word, as `lag` and `log` are."""
    extra, lacking = Counter(word) - Counter(name), Counter(name) - Counter(word)
    changed, shorter = extra.total() + lacking.total(), min(len(word), len(name))
    if shorter <= 4:
        return changed <= 1
    return (
        changed <= 2 or not (extra and lacking) or SequenceMatcher(None, word, name).ratio() > 0.75
    )


def did_you_mean(near: str) -> str:
    """Return the suggestion that ends a message, or '' when there is none."""
    return f"; did you mean '{near}'?" if near else ""


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
