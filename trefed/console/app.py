"""The console's addresses, and what is done for each request before its page."""

from collections.abc import Callable
from importlib.resources import files
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from trefed.console import history, items, queue, standing
from trefed.console.guards import Guards
from trefed.console.sessions import Sessions
from trefed.console.visit import Visit, render
from trefed.errors import TrefedError
from trefed.privacy.hashing import digest
from trefed.runtime.checking import Checking

Page = Callable[[Visit], Response]

_LARGEST_FORM = 2**15
_PAGES: list[tuple[str, str, Page]] = [
    ("GET", "/", queue.show),
    ("GET", "/items/{number:int}", items.show),
    ("POST", "/items/{number:int}", items.decide),
    ("GET", "/items/{number:int}/figures/{position:int}", items.figure),
    ("GET", "/history", history.studies),
    ("GET", "/history.csv", history.export),
    ("GET", "/history/{run}", history.study),
    ("GET", "/standing", standing.show),
    ("POST", "/standing/{number:int}", standing.withdraw),
]


def make_app(checking: Checking) -> ASGIApp:
    """Return the console of one site."""
    door = _Door(checking)
    style = files(__package__).joinpath("templates/console.css").read_bytes()
    routes = [
        Route("/console.css", lambda request: Response(style, media_type="text/css")),
        door.route("POST", "/sign-in", None),
        door.route("POST", "/sign-out", door.sign_out),
        *(door.route(*page) for page in _PAGES),
        door.route("GET", "/{elsewhere:path}", lambda visit: visit.gone("there is no such page")),
    ]
    return Guards(Starlette(routes=routes), checking.settings.review.url)


class _Door:
    """Lets no one reach a page unless they are signed in, nor send a form that is not theirs."""

    def __init__(self, checking: Checking) -> None:
        self._checking, self._sessions = checking, Sessions()
        # A browser shares cookies between ports, and so between the consoles on one machine.
        self._cookie = f"trefed-{digest('cookie', checking.settings.name)[:4].hex()}"

    def route(self, method: str, path: str, page: Page | None) -> Route:
        """Serve a page, or with none take a name and a password."""

        async def endpoint(request: Request) -> Response:
            body = b""
            async for chunk in request.stream():
                if len(body := body + chunk) > _LARGEST_FORM:
                    return PlainTextResponse("That form is too long.", 413)
            form = dict(parse_qsl(body.decode(errors="replace")))
            return await run_in_threadpool(self._answer, request, form, page)

        return Route(path, endpoint, methods=[method])

    def _answer(self, request: Request, form: dict[str, str], page: Page | None) -> Response:
        try:
            return self._visit(request, form, page) if page else self._sign_in(request, form)
        except (TrefedError, OSError) as error:
            return self._outside(
                "message.html", 500, heading="The console has a fault", fault=error
            )

    def _visit(self, request: Request, form: dict[str, str], page: Page) -> Response:
        checkers, cookie = self._checking.checkers, request.cookies.get(self._cookie, "")
        session = self._sessions.find(checkers, cookie, request)
        if session is None and checkers.proxy:
            fault = "open the console through your TRE's own sign-in"
            return self._outside("message.html", 403, heading="You are not signed in", fault=fault)
        if session is None:
            lost = "you had been signed out, so nothing was decided" if "why" in form else ""
            return self._outside("sign_in.html", 403, then=request.url.path, name="", fault=lost)
        visit = Visit(self._checking, session, request, form)
        if request.method == "POST" and not session.sent(form.get("token", "")):
            fault = "nothing was done; open the page again"
            return visit.page("message.html", 403, heading="That form is out of date", fault=fault)
        return page(visit)

    def _sign_in(self, request: Request, form: dict[str, str]) -> Response:
        name, then = form.get("name", "").strip(), form.get("then", "")
        try:
            cookie = self._sessions.sign_in(self._checking.checkers, name, form.get("password", ""))
        except TrefedError as error:
            return self._outside("sign_in.html", 403, then=then, name=name, fault=error)
        # Only ever to one of the console's own pages.
        response = RedirectResponse(then if then.startswith(("/items/", "/history")) else "/", 303)
        is_https = request.headers["origin"].startswith("https:")
        response.set_cookie(self._cookie, cookie, httponly=True, secure=is_https, samesite="lax")
        return response

    def sign_out(self, visit: Visit) -> Response:
        """End the visitor's session."""
        self._sessions.sign_out(visit.request.cookies.get(self._cookie, ""))
        response = RedirectResponse("/", 303)
        response.delete_cookie(self._cookie)
        return response

    def _outside(self, template: str, status: int, **values: object) -> Response:
        return render(template, status, site=self._checking.settings.name, visit=None, **values)
