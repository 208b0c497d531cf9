"""Who is at the console. A checker's key is in memory only while they are signed in."""

import hmac
import secrets
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.requests import Request

from trefed.errors import TrefedError
from trefed.privacy.checkers import Checkers, Proxy
from trefed.runtime.checking import Checker

SECRET_HEADER = "X-Trefed-Proxy"

_IDLE, _LONGEST = 30 * 60, 12 * 3600
_TRIES, _TRIES_WITHIN = 5, 300


@dataclass
class Session:
    """Each of its forms carries its `token`. The `notice` is shown once, on the next page."""

    checker: Checker
    token: str = field(default_factory=secrets.token_urlsafe)
    began: float = field(default_factory=time.time)
    used: float = field(default_factory=time.time)
    notice: str = ""

    def sent(self, token: str) -> bool:
        """Tell whether a form is one that it was given."""
        return hmac.compare_digest(token.encode(), self.token.encode())


class Sessions:
    """They end with the console, with half an hour's rest, or with a change to the account."""

    def __init__(self) -> None:
        self._open: dict[str, Session] = {}
        self._proxied: dict[str, Session] = {}
        self._failures: defaultdict[str, list[float]] = defaultdict(list)
        # One hash at a time, since each takes 128 MiB.
        self._hashing = threading.Lock()

    def sign_in(self, checkers: Checkers, name: str, password: str) -> str:
        """Return the cookie of a new session."""
        with self._hashing:
            failures, now = self._failures[name if name in checkers.accounts else ""], time.time()
            failures[:] = [when for when in failures if now - when < _TRIES_WITHIN]
            if len(failures) >= _TRIES:
                raise TrefedError("there have been too many wrong tries; wait five minutes")
            if (identity := checkers.unlock(name, password)) is None:
                failures.append(now)
                raise TrefedError("that name and password do not match")
            failures.clear()
            cookie = secrets.token_urlsafe()
            self._open[cookie] = Session(Checker(name, identity))
            return cookie

    def sign_out(self, cookie: str) -> None:
        """End a session."""
        self._open.pop(cookie, None)

    def find(self, checkers: Checkers, cookie: str, request: Request) -> Session | None:
        """Return the session of a request, if it has one."""
        if checkers.proxy:
            return self._through(checkers.proxy, request.headers)
        now = time.time()
        for known, session in list(self._open.items()):
            name, identity = session.checker.name, session.checker.identity
            account = checkers.accounts.get(name)
            is_theirs = account and identity and identity.card.signing_key == account.signing_key
            if not is_theirs or now - session.used > _IDLE or now - session.began > _LONGEST:
                self.sign_out(known)
        # A page that looks again by itself is no sign that anyone is there.
        if (found := self._open.get(cookie)) and "watching" not in request.query_params:
            found.used = now
        return found

    def _through(self, proxy: Proxy, headers: Headers) -> Session | None:
        """Two names mean that the proxy added its own to one that the browser sent."""
        identity, names = (
            proxy.unlock(headers.get(SECRET_HEADER, "")),
            headers.getlist(proxy.header),
        )
        if identity is None or len(names) != 1 or not names[0].strip():
            return None
        name = names[0].encode("latin-1").decode(errors="replace").strip()
        session = self._proxied.setdefault(name, Session(Checker(name, identity)))
        session.checker = Checker(name, identity)
        return session
