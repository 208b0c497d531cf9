"""What every request must show, and every response says, whichever page it is for."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guards:
    """Answers only to its own names, against DNS rebinding, and takes forms only from itself.

    `url` is the address that checkers use, where that is not loopback.
    """

    def __init__(self, app: ASGIApp, url: str | None) -> None:
        self._app, self._url = app, url
        self._names = {*_LOOPBACK, urlsplit(url).hostname} if url else set(_LOOPBACK)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        fault = self._fault(scope) if scope["type"] == "http" else None
        await (fault or self._app)(scope, receive, send_with_headers)

    def _fault(self, scope: Scope) -> ASGIApp | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if _name_in(host) not in self._names:
            words = "The console does not answer to this name. Its operator sets [review] url."
            return PlainTextResponse(words, 421)
        is_own = headers.get("origin", "") in (f"{scope['scheme']}://{host}", self._url)
        if scope["method"] not in ("GET", "HEAD") and not is_own:
            return PlainTextResponse("That form did not come from the console.", 403)
        return None


def _name_in(host: str) -> str:
    try:
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
