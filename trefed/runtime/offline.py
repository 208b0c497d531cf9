"""A site with no connection: a request's bytes in, and its reply's bytes out."""

import time

from flwr.app import DEFAULT_TTL, Context, MessageType, Metadata, RecordDict

from trefed.mods.turn import TurnMod
from trefed.protocol import from_content, to_content
from trefed.runtime.client_app import make_client_app
from trefed.runtime.link.internals import make_message
from trefed.site.site import Site


def answer(site: Site, request: bytes, turn_mod: TurnMod | None = None) -> bytes:
    """Pass a request through the same mods as on a node. The site's store remembers the run.

    A `turn_mod` that is kept between calls saves rebuilding it.
    """
    unaddressed = Metadata(
        run_id=0,
        message_id="",
        src_node_id=0,
        dst_node_id=0,
        reply_to_message_id="",
        group_id="",
        created_at=time.time(),
        ttl=DEFAULT_TTL,
        message_type=MessageType.TRAIN,
    )
    message = make_message(metadata=unaddressed, content=to_content(request))
    app = make_client_app(turn_mod or TurnMod(lambda context: site))
    return from_content(app(message, Context(0, 0, {}, RecordDict(), {})).content)
