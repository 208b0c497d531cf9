"""The node's side of the desk: it takes in checkers' votes, and puts out what they need to see."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

from trefed.analyses import parse_study
from trefed.errors import TrefedError, printable
from trefed.options.privacy import Privacy
from trefed.privacy.checkers import Checkers
from trefed.privacy.identity import Identity
from trefed.privacy.policy import Policy
from trefed.site.audit import GENESIS, Audit
from trefed.site.desk import Desk, Overview, Spent, fingerprint_of
from trefed.site.ledger import Ledger
from trefed.site.reviews import Item, Reviews
from trefed.site.standing import Granted, Standing
from trefed.site.store import Store
from trefed.site.store_faults import explained
from trefed.site.study_log import StudyLog
from trefed.site.votes import Agreement, Vote

Signer = Callable[[Vote], dict[str, object]]

_USUAL_DELTA = 1e-6
_SHOW_ITSELF_EVERY = 30.0

log = logging.getLogger("trefed.site.review")


class Clerk:
    """The store is the truth, and the desk a copy. A fault at the desk delays, and allows nothing.

    `announce` is told of items as they are put out. With no `identity`, a clerk only puts out.
    """

    def __init__(
        self,
        store: Store,
        policy: Policy,
        desk: Path,
        checkers: Path,
        identity: Identity | None = None,
        announce: Callable[[Mapping[int, Item]], None] = lambda items: None,
    ) -> None:
        self._store, self._policy, self._folder, self._checkers = store, policy, desk, checkers
        self._identity, self._announce = identity, announce
        self._faults: dict[str, str] = {}
        self._spent: tuple[object, list[Spent]] = None, []
        self._stale: set[int] = set()
        self._heard = ""

    @cached_property
    def desk(self) -> Desk:
        """The desk, which is opened at its first use."""
        return Desk(self._folder)

    def follow_commits(self) -> None:
        """Put out whatever the store commits from now on."""
        before = self._store.after_commit

        def after_commit() -> None:
            before()
            self.put_out()

        self._store.after_commit = after_commit

    def hear(self, run: str) -> None:
        """Note that a run has sent a request."""
        self._heard = run

    def tend(self) -> None:
        """Do all that needs no request. Call this outside any transaction."""
        with self._surviving("clear the queue"), explained(self._store.path):
            reviews = Reviews(self._store)
            if reviews.of_ended_runs() or self._votes()[0]:
                with self._store.transaction():
                    self.take_votes()
                    for number in reviews.of_ended_runs():
                        reviews.lapse(number, "its run has ended")
        self.put_out()

    def _votes(self) -> tuple[list[Vote], Checkers]:
        with self._surviving("take checkers' decisions"):
            if votes := self.desk.votes():
                return list(votes.values()), Checkers.read(self._checkers)
        return [], Checkers()

    def take_votes(self) -> None:
        """Log each new vote, and make the decisions. Call this inside the store's transaction."""
        votes, checkers = self._votes()
        if not votes or not self._identity:
            return
        reviews, counted = Reviews(self._store), dict[int, list[Vote]]()
        signed = partial(_signed, site=self._identity, checkers=checkers)
        for vote in (vote for vote in votes if not reviews.is_spent(vote)):
            if not vote.is_proven(checkers, self._policy.min_checkers):
                self._set_aside(vote)
            elif vote.choice == "withdraw":
                self._withdraw(vote, signed)
            elif self._is_on_a_waiting_item(reviews, vote):
                counted.setdefault(vote.item, []).append(vote)
                continue
            reviews.note(vote, spent=True)
        for number, cast in counted.items():
            self._count(reviews, number, cast, signed)

    def _is_on_a_waiting_item(self, reviews: Reviews, vote: Vote) -> bool:
        if (packed := reviews.packed(vote.item)) is None:
            return False
        if vote.seen != fingerprint_of(packed):
            self._stale.add(vote.item)
            return False
        return vote.choice in Item.unpack(packed).choices

    def _set_aside(self, vote: Vote) -> None:
        summary = f"set aside a decision on item {vote.item} that no checker '{vote.by}' has signed"
        log.warning("%s", printable(summary))
        Audit(self._store).add("decision", summary)

    def _count(self, reviews: Reviews, number: int, votes: list[Vote], signed: Signer) -> None:
        item, agreed = reviews.item(number), Agreement.among(votes, self._policy.min_checkers)
        for vote in votes:
            if reviews.note(vote) and not (agreed and vote is agreed.votes[-1]):
                Audit(self._store).add(
                    "decision",
                    f"{vote.by} gave one of the approvals that item {number} needs: {vote.why}",
                    run=item.run,
                    analysis=item.analysis,
                    item=number,
                    by=vote.by,
                    choice="first",
                    votes=[signed(vote)],
                )
        if agreed:
            choice = agreed.choice
            details: dict[str, object] = {"votes": list(map(signed, agreed.votes))}
            if choice == "standing":
                study = parse_study(json.loads(item.study))
                granted = Granted.of(number, item.researcher or "", item.dataset, study, agreed)
                Standing(self._store).grant(granted)
                details["standing"] = granted.model_dump(exclude={"item", "by", "why", "since"})
            reviews.record(number, choice, agreed.by, agreed.why, details)

    def _withdraw(self, vote: Vote, signed: Signer) -> None:
        standing = Standing(self._store)
        if (vote.item, vote.seen) in ((one.item, one.fingerprint) for one in standing.in_force()):
            standing.withdraw(vote.item)
            Audit(self._store).add(
                "decision",
                f"{vote.by} withdrew the standing approval of item {vote.item}: {vote.why}",
                run=Reviews(self._store).run_of(vote.item),
                item=vote.item,
                by=vote.by,
                choice=vote.choice,
                votes=[signed(vote)],
            )

    def put_out(self) -> None:
        """Bring the desk up to date with what is committed."""
        with self._surviving("bring the checkers' desk up to date"):
            reviews, desk = Reviews(self._store), self.desk
            waiting, shown = reviews.runs_by_item(), desk.runs_by_item()
            gone = [k for k, run in shown.items() if waiting.get(k) != run or k in self._stale]
            if gone:
                desk.erase(gone)
            new = {k: reviews.item(k) for k in waiting if k in gone or k not in shown}
            with desk.changing():
                for place, vote in desk.votes().items():
                    if reviews.is_spent(vote) or (vote.item in gone and vote.choice != "withdraw"):
                        desk.drop_vote(place)
                for number, item in new.items():
                    packed = reviews.packed(number) or b""
                    desk.put_item(number, item, packed, reviews.last_heard(item.run))
                if self._heard in waiting.values():
                    desk.hear(self._heard)
                self._put_studies(desk)
                self._put_overview(desk)
            self._stale, self._heard = set(), ""
            for number, item in new.items():
                who = printable(item.researcher or "an unsigned study")
                log.info("item %d (%s, from %s) waits for review", number, item.kind, who)
            if new:
                self._announce(new)

    def _put_studies(self, desk: Desk) -> None:
        """Go on from the last entry that was read, unless the log no longer holds it."""
        run = self._store.connection.execute
        last, link = str(desk.note("audit") or f"0 {GENESIS}").split(" ", 1)
        if Audit(self._store).hash_of(int(last)) != link:
            desk.clear_studies()
            desk.put_note("audit", f"0 {GENESIS}")
            last = "0"
        study, place = None, None
        query = "SELECT number, hash, CAST(text AS BLOB) FROM audit WHERE number > ? ORDER BY 1"
        for number, link, text in run(query, (int(last),)):
            place = f"{number} {link}"
            # An entry that has been tampered with is for `trefed audit` to report.
            with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
                entry = json.loads(text)
                if not study or study.run != entry["run"]:
                    begun = StudyLog(run=entry["run"], began=entry["time"])
                    if study:
                        desk.put_study(study)
                    study = desk.study(begun.run) or begun
                study.take(entry)
        if study:
            desk.put_study(study)
        if place:
            desk.put_note("audit", place)

    def _put_overview(self, desk: Desk) -> None:
        ledger = Ledger(self._store)
        charges = self._store.connection.execute("SELECT max(rowid) FROM ledger").fetchone()
        if charges != self._spent[0]:
            self._spent = charges, spending(ledger, self._policy.budget)
        granted = Standing(self._store).in_force()
        overview = Overview(policy=self._policy, granted=granted, spent=self._spent[1]).pack()
        if overview != desk.note("overview"):
            desk.put_note("overview", overview)
        if self._identity and time.time() - float(desk.note("tended") or 0) > _SHOW_ITSELF_EVERY:
            desk.put_note("tended", time.time())

    @contextmanager
    def _surviving(self, task: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._faults.get(task) != str(error):
                is_expected = isinstance(error, TrefedError | OSError)
                log.warning("cannot %s: %s", task, error, exc_info=not is_expected)
            self._faults[task] = str(error)
        else:
            self._faults.pop(task, None)


def spending(ledger: Ledger, budget: Privacy | None) -> list[Spent]:
    """Return what each dataset has spent of its differential privacy budget."""
    delta = budget.delta if budget else _USUAL_DELTA
    return [
        Spent(
            dataset=name,
            epsilon=ledger.spent(name, delta),
            delta=delta,
            analyses=len(ledger.charges(name)),
        )
        for name in ledger.datasets()
    ]


def _signed(vote: Vote, site: Identity, checkers: Checkers) -> dict[str, object]:
    """Return a vote for the audit log, with the site's signature beside any of its checker's.

    The public keys go with them, since a new key or password leaves no other copy of the old.
    """
    card = checkers.card_of(vote.by)
    return vote.model_dump() | {
        "seen": vote.seen.hex(),
        "signature": vote.signature.hex(),
        "key": card.signing_key if card else None,
        "site_signature": site.sign(vote.content).hex(),
        "site_key": site.card.signing_key,
    }
