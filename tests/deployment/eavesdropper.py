"""Someone who has a copy of what was carried and stored, and looks for totals in it."""

import asyncio
import base64
import io
import re
import ssl
import struct
import zlib
from collections import defaultdict
from contextlib import closing, suppress
from itertools import product

import msgpack
import numpy as np
from deployment.rig import in_background

from trefed.errors import AnalysisError
from trefed.privacy.envelope import EnvelopeError, Post
from trefed.privacy.masking import Totals
from trefed.protocol import Envelope, Reply
from trefed.runtime import certificates

# How MessagePack starts each record, but for the count of its fields.
_STARTS = {Envelope: b"\xa6format\x01\xa4kind", Reply: b"\xa4site"}


class Tap:
    """Stands before a SuperLink with its TLS key, and keeps all that passes in the clear."""

    def __init__(self, hub, port):
        self._near = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._near.load_cert_chain(hub / certificates.CERTIFICATE, hub / certificates.KEY)
        self._far = ssl.create_default_context(cafile=hub / certificates.CA)
        self._streams, self._far_port = [], port
        self._loop = asyncio.new_event_loop()
        listening = asyncio.start_server(self._relay, "127.0.0.1", 0, ssl=self._near)
        self._server = self._loop.run_until_complete(listening)
        self.port = self._server.sockets[0].getsockname()[1]
        self._running = in_background(self._loop.run_forever)

    @property
    def carried(self):
        return [bytes(stream) for stream in list(self._streams)]

    def close(self):
        async def finish():
            self._server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._running.result()
        self._loop.close()

    async def _relay(self, asked, answer):
        with suppress(OSError, asyncio.CancelledError), closing(answer):
            answered, ask = await asyncio.open_connection(
                "127.0.0.1", self._far_port, ssl=self._far
            )
            await asyncio.gather(self._copy(asked, ask), self._copy(answered, answer))

    async def _copy(self, source, target):
        self._streams.append(stream := bytearray())
        with suppress(OSError), closing(target):
            while data := await source.read(2**16):
                stream += data
                target.write(data)
                await target.drain()


def stored(*folders):
    """Return the bytes of every file under some folders."""
    found = []
    for path in (path for folder in folders for path in folder.rglob("*")):
        with suppress(FileNotFoundError, IsADirectoryError):
            found.append(path.read_bytes())
    return found


class Eavesdropper:
    """Decodes all that it can, tries its `keys` as every recipient's, and adds up the replies."""

    def __init__(self, recorded, project, keys):
        self._cards = project.post("", keys[0]).cards
        self._identities = [key.identity for key in keys]
        self.texts, self.envelopes, self.replies = set(), set(), defaultdict(dict)
        for data in recorded:
            self._search(data)

    def totals(self):
        """Return every sum whose masks cancel."""
        found = [np.empty(0)]
        for shares in self.replies.values():
            with suppress(AnalysisError):
                found += [values.ravel() for values in Totals.of(list(shares.values())).values()]
        return np.concatenate(found)

    def has_read(self, word):
        return any(word.encode() in text for text in self.texts)

    def has_seen(self, number):
        """Tell whether a number is there to 11 digits: as a total, a double or text."""
        doubles = [struct.pack("<d", number)[2:], struct.pack(">d", number)[:6]]
        return (
            np.isclose(self.totals(), number, rtol=1e-11, atol=0).any()
            or any(double in text for double in doubles for text in self.texts)
            or self.has_read(repr(float(number))[:12])
        )

    def _search(self, data):
        if data in self.texts:
            return
        self.texts.add(data)
        with suppress(zlib.error):
            self._search(zlib.decompress(data))
        for encoded in re.findall(rb"[A-Za-z0-9+/]{80,}", data.replace(b"\n", b"")):
            # Whatever comes just before it may be a letter too.
            for run in (encoded[skipped:] for skipped in range(4)):
                self._search(base64.b64decode(run + b"AAA"[: -len(run) % 4]))
        for reply in _records(Reply, data):
            for name, part in reply.parts.items():
                if part.share:
                    self.replies[reply.run, reply.round, name][reply.site] = part.share
        for envelope in _records(Envelope, data):
            self.envelopes.add((envelope.kind, envelope.round, envelope.sender))
            for address, identity in product(envelope.keys, self._identities):
                with suppress(EnvelopeError):
                    post = Post(address, identity, self._cards)
                    self._search(post.open(envelope.pack(), envelope.kind).content)


def _records(kind, data):
    for found in re.finditer(re.escape(_STARTS[kind]), data):
        with suppress(ValueError, msgpack.UnpackException):
            reader = msgpack.Unpacker(io.BytesIO(memoryview(data)[found.start() - 1 :]))
            yield kind.model_validate(reader.unpack())
