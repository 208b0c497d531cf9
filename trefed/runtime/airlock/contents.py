"""What a carried file really holds, for the output checker or whoever else can open it."""

import json
import textwrap
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from trefed.errors import printable
from trefed.privacy.envelope import REPLY, REQUEST, Post, read_envelope
from trefed.protocol import Reply, Request
from trefed.runtime.airlock.parcel import Parcel
from trefed.runtime.airlock.statements import UNMASKED_SUMS
from trefed.runtime.submission import RESULTS, STUDY, Submission
from trefed.site.audit_trail import leaving, taken_in

_KINDS = {"request": REQUEST, "reply": REPLY, "study": STUDY, "results": RESULTS}


def contents(parcel: Parcel, post: Post) -> str:
    """Return a file's statement, and all that is inside it, in the audit log's terms."""
    lines = [
        *parcel.statement.splitlines()[2:-3],
        "",
        f"The file is whole, and {parcel.sender} signed it with that statement.",
        "",
        *_inside(parcel, post),
    ]
    return "\n".join(map(printable, lines))


def _inside(parcel: Parcel, post: Post) -> Iterator[str]:
    if parcel.kind == "stop":
        return
    if post.address not in read_envelope(parcel.content).keys:
        yield f"What it holds is sealed again, for {parcel.to} alone."
        return
    content = post.open(parcel.content, _KINDS[parcel.kind]).content
    if parcel.kind == "request":
        yield from _request(Request.unpack(content))
    elif parcel.kind == "reply":
        yield from _reply(Reply.unpack(content), masked=UNMASKED_SUMS not in parcel.statement)
    elif parcel.kind == "study":
        yield from _json(json.loads(Submission.unpack(content).opening.study))
    else:
        yield from _json(json.loads(zlib.decompress(content)))


def _request(request: Request) -> Iterator[str]:
    if request.open:
        yield f"The study, for sites {', '.join(request.open.sites)}:"
        yield from _json(json.loads(request.open.study))
    if request.greetings:
        yield f"The public keys of {', '.join(one.site for one in request.greetings)}."
    for name, task in request.tasks.items():
        yield f"Analysis '{name}':"
        yield from _details(taken_in(task) or {"asks": "only for a reply that the site holds"})


def _reply(reply: Reply, *, masked: bool) -> Iterator[str]:
    if reply.refused:
        yield f"A refusal of the whole request: {reply.refused}."
    if greeting := reply.greeting:
        yield f"The site's public key for the run, and its min_count of {greeting.min_count}."
    for name, part in reply.parts.items():
        summary, details = leaving(part, masked)
        yield f"Analysis '{name}': {summary}"
        yield from _details(details | ({"refusal": str(part.refused)} if part.refused else {}))
    if masked and any(part.share for part in reply.parts.values()):
        yield ""
        yield "Each sum is given by its name and shape, since a masked value is a random number."


def _details(details: Mapping[str, Any]) -> Iterator[str]:
    for name, value in details.items():
        text = f"{name}: {json.dumps(value, ensure_ascii=False)}"
        yield from textwrap.wrap(text, 100, initial_indent="  ", subsequent_indent="    ")


def _json(value: Any) -> list[str]:
    return json.dumps(value, indent=2, ensure_ascii=False).splitlines()
