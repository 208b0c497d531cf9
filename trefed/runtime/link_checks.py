"""What a member learns by asking the hub: if it answers, its time, and its project."""

import re
import time
from email.utils import parsedate_to_datetime

import httpx

from trefed.runtime.checks import Check, Level
from trefed.runtime.link.route import Route

# The SuperLink refuses a node whose clock is further out than this, in seconds.
_MOST_AHEAD, _MOST_BEHIND = 5, 300
_FINGERPRINT = re.compile(rb"([0-9a-f]{4}-){7}[0-9a-f]{4}")


def ask_hub(route: Route, fingerprint: str) -> list[Check]:
    """Compare this machine's clock and project with the hub's. It may raise `httpx.HTTPError`."""
    began = time.time()
    url = f"https://{route.address}/v1/fingerprint"
    with route.http() as client, client.stream("GET", url) as response:
        said = _FINGERPRINT.match(next(response.iter_raw(64), b""))
    if response.is_server_error:
        response.raise_for_status()
    found = _clock(response, began, time.time())
    if said is None:
        return found  # A hub that an earlier trefed set up does not say.
    if (theirs := said[0].decode()) == fingerprint:
        return [*found, Check("hub's project", Level.OK, "it is the same as this one")]
    words = f"it is {theirs}, so this project.toml is stale; ask the coordinator for the new one"
    return [*found, Check("hub's project", Level.WARNING, words)]


def _clock(response: httpx.Response, began: float, ended: float) -> list[Check]:
    try:
        theirs = parsedate_to_datetime(response.headers.get("date", "")).timestamp()
    except ValueError:
        return []
    # The header gives whole seconds, and may have been made up to a second before.
    ahead, behind = began - theirs - 2, theirs - ended
    for out, most, way in ((ahead, _MOST_AHEAD, "ahead of"), (behind, _MOST_BEHIND, "behind")):
        if out > most / 5:
            words = f"it is {out:,.0f} s or more {way} the hub's, and the limit is {most} s"
            return [Check("clock", Level.FAULT if out > most else Level.WARNING, words)]
    return [Check("clock", Level.OK, "it agrees with the hub's")]
