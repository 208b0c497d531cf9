"""One checker's word on an item, and how the words of two make a decision."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, Self, get_args

from pydantic import Field

from trefed.privacy.checkers import Checkers
from trefed.privacy.hashing import digest
from trefed.privacy.identity import Identity
from trefed.protocol import Packed

Choice = Literal["reject", "blurred", "approve", "exact", "rest", "standing"]
"""From the most careful. `rest` approves the rest of a fit, and `standing` later like studies."""

LONGEST_NAME, LONGEST_REASON, MOST_DAYS = 200, 2_000, 366


class Vote(Packed):
    """A choice on the item with this number and digest, or the end of its standing approval.

    A standing approval lasts some `days`, and is for the study's columns or `any_column`.
    """

    item: Annotated[int, Field(gt=0, lt=2**63)]
    seen: bytes
    choice: Choice | Literal["withdraw"]
    by: Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]
    why: Annotated[str, Field(min_length=1, max_length=LONGEST_REASON)]
    time: float
    days: Annotated[int, Field(ge=1, le=MOST_DAYS)] = 90
    any_column: bool = False
    signature: bytes = b""

    @property
    def content(self) -> bytes:
        """What its signature covers."""
        return digest("vote", self.model_dump(exclude={"signature"}))

    def signed_with(self, identity: Identity) -> Self:
        """Add the checker's signature."""
        return self.model_copy(update={"signature": identity.sign(self.content)})

    def is_proven(self, checkers: Checkers, needed: int) -> bool:
        """Tell whether it counts. A bare name can approve only where one is all that is needed."""
        if not checkers.are_known:
            return needed == 1 or self.choice in ("reject", "withdraw")
        card = checkers.card_of(self.by)
        return card is not None and card.signed(self.signature, self.content)


@dataclass(frozen=True)
class Agreement:
    """The votes that settle an item. Where they differ, the more careful stands."""

    votes: list[Vote]

    @classmethod
    def among(cls, votes: Iterable[Vote], needed: int) -> Self | None:
        """Find the first rejection, or the first `needed` approvals by different people."""
        latest: dict[str, Vote] = {}
        for vote in votes:
            if vote.choice == "reject":
                return cls([vote])
            if vote.choice != "withdraw":
                latest[vote.by.casefold()] = vote
            if len(latest) >= needed:
                return cls(list(latest.values()))
        return None

    @property
    def choice(self) -> Choice:
        """What is to be done."""
        chosen = {vote.choice for vote in self.votes}
        careful: Choice = next(choice for choice in get_args(Choice) if choice in chosen)
        return careful

    @property
    def by(self) -> str:
        """Who decided."""
        return " and ".join(sorted(vote.by for vote in self.votes))

    @property
    def why(self) -> str:
        """Their reasons."""
        return "; ".join(dict.fromkeys(vote.why for vote in self.votes))
