"""The outermost mod: one stored reply a round, and no exception's text ever leaves."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Self

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable
from pydantic import ConfigDict

from trefed import __version__
from trefed.errors import Reason, Refusal
from trefed.privacy.envelope import HOST, REPLY, REQUEST, EnvelopeError, Letter
from trefed.privacy.hashing import digest
from trefed.protocol import Packed, Part, Refused, Reply, Request, from_content, to_content
from trefed.site.audit import Audit
from trefed.site.audit_trail import log_turn
from trefed.site.run import SiteRun
from trefed.site.site import Site
from trefed.site.store import Store
from trefed.site.turn import STOPS, Turn, current_turn, refusal_for

MALFORMED = Reason("malformed", "it was sent a malformed request")
OVERSIZED = Reason("oversized", "it was sent a request larger than its limit of {subject}")
OTHER_VERSION = Reason("other_version", "it runs trefed {subject}, and the coordinator does not")
OUT_OF_TURN = Reason(
    "out_of_turn", "it was sent an old round, a changed repeat of a round, or one out of order"
)
NOT_FROM_HOST = Reason(
    "not_from_host", "it answers only requests that the host in its project.toml has sealed for it"
)

_WARM_RUNS = 4
_UNOPENED = Letter(HOST, "", 0, b"")


class _Head(Packed):
    """What a request from any version of trefed holds."""

    model_config = ConfigDict(extra="ignore")

    version: str


class Latest(Packed):
    """The last round that a site answered in a run. The reply is stored apart, being large.

    It is `unfinished` while a request that waits for review has a part in review.
    """

    round: int
    request: bytes
    transcript: bytes
    unfinished: Reply | None = None

    @classmethod
    def of(cls, store: Store, run: str) -> Self | None:
        """Return a run's, if the site has answered any round of it."""
        stored = store.get(run, "latest")
        return cls.unpack(stored) if stored else None

    @property
    def state(self) -> bytes:
        """Differs after each round, and each part that has come out of review within one."""
        in_review = self.unfinished.in_review if self.unfinished else []
        return digest("state", self.transcript, in_review)


class TurnMod:
    """Commits each reply to the site's store and its audit log before it leaves.

    A repeated request gets the same bytes, and any other use of a past round is refused. So the
    coordinator can always resend, and no mask ever covers two values. Only an unfinished reply
    changes, as the parts that were masked and held for a person take their places.

    A site with a `post` opens each request, and seals each reply for the host and itself.
    """

    def __init__(self, site_for: Callable[[Context], Site]) -> None:
        self._site_for = site_for
        # Keyed by the stored state, which another process or a failed commit may have left.
        self._warm: OrderedDict[tuple[str, bytes], SiteRun] = OrderedDict()

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        site, letter = None, _UNOPENED
        try:
            site = self._site_for(context)
            letter = _open(site, message)
            with site.store.transaction():
                reply = self._answer(site, letter, lambda: call_next(message, context))
        except STOPS:
            raise
        except BaseException as error:
            name = site.name if site else ""
            reply = Reply(site=name, refused=_logged(site, refusal_for(error, name))).pack()
            reply = _sealed(site, letter, reply) if site else reply
        return Message(to_content(reply), reply_to=message)

    def forget(self) -> None:
        """Free the memory of past runs."""
        self._warm.clear()

    def _make_room_for(self, run: SiteRun) -> None:
        """No message says that a run is over. One on the same data can be rebuilt if it is not."""
        for key in [key for key, other in self._warm.items() if other.dataset is run.dataset]:
            del self._warm[key]

    def _answer(self, site: Site, letter: Letter, work: Callable[[], Message]) -> bytes:
        request, fingerprint = _read(letter.content)
        if site.post and (request.run, request.round) != (letter.run, letter.round):
            raise Refusal(MALFORMED)
        latest = Latest.of(site.store, request.run)
        if latest and (request.round, fingerprint) == (latest.round, latest.request):
            if latest.unfinished:
                return self._finish(site, letter, request, latest, latest.unfinished, work)
            place = {"run": request.run, "round": request.round}
            Audit(site.store).add("egress", "the stored reply, for a repeated request", **place)
            return site.store.reply(request.run, fingerprint)
        if request.round != (latest.round + 1 if latest else 0):
            raise Refusal(OUT_OF_TURN)
        if latest and not request.open:
            run = self._resumed(site, request.run, latest)
        elif request.open and not latest:
            run = SiteRun.begin(site, request.run, request.open)
            self._make_room_for(run)
        else:
            raise Refusal(MALFORMED)
        if request.tasks.keys() - run.study.analyses.keys():
            raise Refusal(MALFORMED)

        transcript = digest("transcript", latest.transcript if latest else b"", fingerprint)
        turn = _played(Turn(run, request, transcript), work)
        reply = Reply(
            site=site.name,
            run=request.run,
            round=request.round,
            greeting=turn.greeting,
            parts={name: answer.part for name, answer in turn.answers.items()},
        )
        return self._commit(turn, fingerprint, reply, _sealed(site, letter, reply.pack()))

    def _finish(
        self,
        site: Site,
        letter: Letter,
        request: Request,
        latest: Latest,
        before: Reply,
        work: Callable[[], Message],
    ) -> bytes:
        """Call again for the parts of a reply that were in review."""
        run = self._resumed(site, request.run, latest)
        turn = _played(Turn(run, request, latest.transcript, again=before.in_review), work)
        parts = {k: _in_place_of(before.parts[k], a.part) for k, a in turn.answers.items()}
        reply = before.model_copy(update={"parts": before.parts | parts})
        if reply.in_review == before.in_review:
            sealed = site.store.reply(request.run, latest.request)
        else:
            sealed = _sealed(site, letter, reply.pack())
        return self._commit(turn, latest.request, reply, sealed)

    def _resumed(self, site: Site, run: str, latest: Latest) -> SiteRun:
        return self._warm.pop((site.name, latest.state), None) or SiteRun.resume(site, run)

    def _commit(self, turn: Turn, fingerprint: bytes, reply: Reply, sealed: bytes) -> bytes:
        site, request = turn.site, turn.request
        log_turn(turn, fingerprint, sealed)
        for answer in turn.answers.values():
            answer.analysis.save()
        latest = Latest(
            round=request.round,
            request=fingerprint,
            transcript=turn.transcript,
            unfinished=reply if request.waits_for_review and reply.in_review else None,
        )
        if latest.pack() != site.store.get(request.run, "latest"):
            site.store.put(request.run, "latest", latest.pack())
            site.store.put_reply(request.run, fingerprint, sealed)
        turn.run.keep_only({name for name, part in reply.parts.items() if not part.refused})
        self._warm[site.name, latest.state] = turn.run
        while len(self._warm) > _WARM_RUNS:
            self._warm.popitem(last=False)
        return sealed


def _played(turn: Turn, work: Callable[[], Message]) -> Turn:
    token = current_turn.set(turn)
    try:
        work()
    finally:
        current_turn.reset(token)
    return turn


def _in_place_of(held: Part, part: Part) -> Part:
    """What is for the other sites and the gate did not wait for the checker."""
    if part.refused:
        return part
    return part.model_copy(update={"sealed": held.sealed, "tried": held.tried})


def _logged(site: Site | None, refused: Refused) -> Refused:
    """Log the refusal of a whole request. If that fails too, not even the reason leaves."""
    if site is None:
        return refused
    try:
        with site.store.transaction():
            Audit(site.store).add("decision", f"refused a whole request: {refused}")
    except Exception as error:
        return refusal_for(error, site.name)
    return refused


def _open(site: Site, message: Message) -> Letter:
    most_mib = site.policy.max_request_mib
    try:
        payload = from_content(message.content)
    except ValueError as error:
        raise Refusal(MALFORMED) from error
    if len(payload) > most_mib << 20:
        raise Refusal(OVERSIZED, f"{most_mib} MiB")
    if site.post is None:
        return Letter(HOST, "", 0, payload)
    try:
        return site.post.open(payload, REQUEST, sender=HOST)
    except EnvelopeError as error:
        raise Refusal(MALFORMED if error.fault == "damaged" else NOT_FROM_HOST) from error


def _sealed(site: Site, request: Letter, reply: bytes) -> bytes:
    """A site whose project names no host opens no request, so it has only a refusal to give."""
    if site.post is None or HOST not in site.post.cards:
        return reply
    return site.post.seal(REPLY, request.run, request.round, reply, [HOST, site.post.address])


def _read(payload: bytes) -> tuple[Request, bytes]:
    try:
        if _Head.unpack(payload).version != __version__:
            raise Refusal(OTHER_VERSION, __version__)
        return Request.unpack(payload), digest("request", payload)
    except ValueError as error:
        raise Refusal(MALFORMED) from error
