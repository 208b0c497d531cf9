"""One request from a checker who is signed in, and the making of its page."""

import time
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from math import ceil

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from trefed.console.sessions import Session
from trefed.errors import printable
from trefed.report.phrases import Phrase, phrase
from trefed.report.review import moment
from trefed.results.tables import format_cell
from trefed.results.words import capitalised
from trefed.runtime.checking import Checking, Queue, is_alive
from trefed.site.desk import Overview

_PAGE = 50
_UNITS = {"day": 24 * 3600, "hour": 3600, "minute": 60}


@dataclass(frozen=True)
class Paging:
    """One page of a list of some length. The first is 1."""

    page: int
    total: int
    size: int = _PAGE

    @property
    def pages(self) -> int:
        """How many there are."""
        return max(ceil(self.total / self.size), 1)

    @property
    def first(self) -> int:
        """The position of its first entry."""
        return (self.page - 1) * self.size


@dataclass
class Visit:
    """`form` is what was posted."""

    checking: Checking
    session: Session
    request: Request
    form: dict[str, str]

    @cached_property
    def queue(self) -> Queue:
        """What is waiting."""
        return self.checking.queue()

    @cached_property
    def overview(self) -> Overview:
        """What the node last put out."""
        return self.checking.overview

    @property
    def number(self) -> int:
        """The item that the address names."""
        return int(self.request.path_params["number"])

    @property
    def search(self) -> str:
        """The words that a list is narrowed by."""
        return self.request.query_params.get("search", "").strip()

    def paging(self, total: int) -> Paging:
        """Return the page that was asked for, or the nearest."""
        asked = whole_number(self.request.query_params.get("page", ""))
        return Paging(min(max(asked, 1), Paging(1, total).pages), total)

    def page(self, template: str, status: int = 200, **values: object) -> Response:
        """Make a page, with any notice that the last form left."""
        notice, self.session.notice = self.session.notice, ""
        site = self.checking.settings.name
        return render(template, status, site=site, visit=self, notice=notice, **values)

    def gone(self, fault: object) -> Response:
        """Say that there is nothing at this address."""
        return self.page("message.html", 404, heading="Nothing is here", fault=fault)

    def done(self, notice: str, then: str) -> Response:
        """End a form, so that reloading does not send it again."""
        self.session.notice = notice
        return RedirectResponse(then, 303)


def whole_number(text: str) -> int:
    """Read a number from a form or an address, or give 0."""
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def render(template: str, status: int, **values: object) -> Response:
    """Fill a template. Every value is escaped, and control characters are spelt out."""
    return HTMLResponse(_templates().get_template(template).render(values), status)


def _words(words: Phrase) -> Markup:
    return Markup().join(
        Markup("<code>{}</code>" if quoted else "{}").format(printable(text))
        for text, quoted in words.pieces
    )


def _markdown(text: str) -> Markup:
    """Nothing is turned on that could make a link, an image or a tag of the study's own."""
    reader = MarkdownIt("zero").enable(["heading", "list", "emphasis", "backticks"])
    tokens = reader.parse(text)
    for token in (token for token in tokens if token.type.startswith("heading")):
        token.tag = f"h{int(token.tag[1]) + 2}"
    return Markup(reader.renderer.render(tokens, reader.options, {}))


def _age(since: float) -> str:
    for unit, length in _UNITS.items():
        if (count := int((time.time() - since) / length)) >= 1:
            return f"{count} {unit}{'s' if count > 1 else ''}"
    return "under a minute"


def _when(time: float | str) -> str:
    return moment(datetime.fromisoformat(time).timestamp() if isinstance(time, str) else time)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "age": _age,
        "cell": format_cell,
        "markdown": _markdown,
        "names": lambda names: _words(phrase("{names}", names=names)),
        "sentence": lambda fault: f"{capitalised(str(fault)).removesuffix('.')}.",
        "when": _when,
        "words": _words,
    }
    templates.tests["alive"] = is_alive
    return templates


def _as_text(value: object) -> object:
    return value if isinstance(value, Markup) else printable(str(value))
