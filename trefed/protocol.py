"""Everything that crosses a TRE's boundary, and its encoding in a Flower message.

The one thing outside a message is the `runtime.notice` in a node's heartbeat.
"""

import zlib
from typing import Annotated, Any, Literal, Self

import msgpack
import numpy as np
from flwr.app import ConfigRecord, RecordDict
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, model_validator

from trefed.arrays import AnyArray
from trefed.errors import Refusal, explain, wording_of
from trefed.stats.private.norm_bins import LARGEST, SMALLEST
from trefed.stats.regression.links import LinkName

RECORD = "trefed"
PIECE_BYTES = 2**21
# Suffixes of the sums that travel beside a noisy one.
NORMS, NOISE = " norms", " noise"
# The sum beside the tables of tokens that says how many prove a level common.
NAMING_THRESHOLD = "min_count"
# The prefix of the numbers in a share from which the host finds what could isolate someone.
EXPOSURE = "exposure/"
_DTYPES = ("<f8", "<f4", "<i8", "<i4", "|u1", "|b1")


def site_tag(name: str) -> int:
    """Return the number that stands for a site in a request."""
    return zlib.crc32(name.encode())


def pack_array(array: AnyArray) -> list[Any]:
    """Return an array as plain values."""
    return [array.dtype.str, list(array.shape), array.tobytes()]


def unpack_array(value: Any) -> AnyArray:
    """Return the array that `pack_array` described. It is read-only."""
    if isinstance(value, np.ndarray):
        return value
    match value:
        case [str(dtype), [*shape], bytes(data)] if dtype in _DTYPES and all(
            isinstance(size, int) for size in shape
        ):
            return np.frombuffer(data, dtype).reshape(shape)
    raise ValueError("not an array")


WireArray = Annotated[Any, PlainValidator(unpack_array), PlainSerializer(pack_array)]


class Packed(BaseModel):
    """A record that travels, or is stored, as MessagePack.

    One that is made in every round has default factories, since pydantic deep-copies a literal.
    """

    model_config = ConfigDict(extra="forbid", defer_build=True)

    def pack(self) -> bytes:
        """Return the record's bytes."""
        packed: bytes = msgpack.packb(self.model_dump())
        return packed

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """Read a record, raising `ValueError` if it is malformed."""
        return cls.model_validate(msgpack.unpackb(data))


def to_content(payload: bytes) -> RecordDict:
    """Wrap bytes as a record for each piece. Flower makes an HTTP request for each record."""
    content = RecordDict()
    for number, start in enumerate(range(0, len(payload) or 1, PIECE_BYTES)):
        name = f"{RECORD}.{number}"  # Named within too, so that no piece can stand for many.
        content[name] = ConfigRecord({name: payload[start : start + PIECE_BYTES]})
    return content


def from_content(content: RecordDict) -> bytes:
    """Return the bytes that `to_content` wrapped, raising `ValueError` if there are none."""
    pieces = []
    for name in (f"{RECORD}.{number}" for number in range(len(content) or 1)):
        record = content.get(name)
        piece = record.get(name) if isinstance(record, ConfigRecord) else None
        if not isinstance(piece, bytes):
            raise ValueError("not a trefed message")
        pieces.append(piece)
    return b"".join(pieces)


class Envelope(Packed):
    """What carries all the rest between machines. Only its `ciphertext` is secret.

    `keys` gives each recipient the key to that, encrypted for them.
    """

    format: Literal[1] = 1
    kind: str
    run: str
    round: Annotated[int, Field(ge=0, lt=2**31)]
    sender: str
    keys: dict[str, bytes]
    ciphertext: bytes = b""
    signature: bytes = b""


class Approval(Packed):
    """A researcher's signature on a run, valid until `expires` in seconds since 1970."""

    researcher: str
    expires: int
    signature: bytes


class Open(Packed):
    """The first request of a run."""

    study: str
    sites: list[str]
    approval: Approval | None = None


class Greeting(Packed):
    """A site's signed contribution to the run's keys, which the coordinator relays."""

    site: str
    nonce: bytes
    public_key: bytes
    group_shares: bytes
    min_count: int
    honest_sites: int
    round_counts_to: int = 1
    signature: bytes = b""


class Offer(Packed):
    """One input's type at a site, and those of its levels that are common enough to name.

    They are `ordered` if the site's data declare a factor, and `codes` are the numbers behind them.
    `has_rare` says that the site holds others.
    """

    kind: Literal["number", "text", "date", "site", "empty", "unusable"]
    levels: list[str] = []
    has_rare: bool = False
    ordered: bool = False
    codes: dict[str, float] = {}


class Naming(Packed):
    """A call to offer some factors again, given the levels that are `known`.

    It asks for a table of tokens with so many `cells` a line, or hands some back as `proofs`.
    """

    known: dict[str, list[str]]
    cells: Annotated[int, Field(ge=0)] = 0
    proofs: list[bytes] = []


class Sampling(Packed):
    """A series of `steps` releases, each on the people that a site draws with chance `rate`."""

    rate: Annotated[float, Field(ge=1e-4, le=1)]
    steps: Annotated[int, Field(ge=1, le=100_000)]


class Spend(Packed):
    """Under differential privacy, the shares of the budget for a sum and its histogram of norms.

    With `sampling`, the shares are those of the whole series.
    """

    share: Annotated[float, Field(ge=1e-7, le=1)] | Literal[0]
    norms_share: Annotated[float, Field(ge=1e-7, le=1)] | Literal[0]
    bound: Annotated[float, Field(ge=SMALLEST, le=LARGEST)]
    sampling: Sampling | None = None


class Ask(Packed):
    """A call of one of a client's declared steps. `spend` is by the name of the sum.

    An analysis of an imputation's tables has a client for each `table`.
    """

    step: str
    parameters: dict[str, WireArray] = Field(default_factory=dict)
    spend: dict[str, Spend] = Field(default_factory=dict)
    table: Annotated[int, Field(ge=0)] = 0


class Sealed(Packed):
    """A site's masked counts, encrypted and signed for the other sites alone."""

    site: str
    ciphertext: bytes
    signature: bytes


class Ruling(Packed):
    """What the host has found of an analysis's measures, by their positions.

    Those `cleared` leave exactly, and those `withdrawn` do not. On those `doubtful`, the sites are
    to try the combinations in `relay`, which came with that `batch` of measures. An `abandoned`
    analysis has no result. One that is to be measured `again` first sets `aside` the measures of
    some later analyses, which must then be measured again too.
    """

    cleared: list[int] = Field(default_factory=list)
    withdrawn: list[int] = Field(default_factory=list)
    doubtful: list[int] = Field(default_factory=list)
    batch: Annotated[int, Field(ge=0)] = 0
    relay: list[Sealed] = Field(default_factory=list)
    abandoned: bool = False
    again: bool = False
    aside: list[str] = Field(default_factory=list)


class Blurring(Packed):
    """A call for the key to a result's noise. `by_itself` says that it holds a small cell.

    `beside_lost_row` says that it is one site's row, in a table that lacks another site's.
    `at_sign_off` says that it was shown exact, and that a checker chose to blur it.
    """

    found: list[int]
    by_itself: bool
    beside_lost_row: bool = False
    at_sign_off: bool = False


class Fitted(Packed):
    """The numbers of a released model. Its terms and architecture are in the study."""

    kind: str
    levels: dict[str, list[str]]
    learned: dict[str, WireArray]


class Response(Packed):
    """From a linear predictor to the outcome's scale: add `shift`, then invert the link.

    A Cox model's `log_hazards` are its strata's at each of its times, or None where withheld.
    """

    link: LinkName | Literal["multinomial", "ordinal"]
    shift: float = 0.0
    thresholds: list[float] = []
    log_hazards: list[list[float | None]] = []


class Coefficients(Fitted):
    """A regression's, shaped (linear predictors, columns). An aliased one is 0."""

    kind: Literal["linear"] = "linear"
    beta: WireArray
    response: Response


class Branches(Packed):
    """One tree, with an entry a node. A split on a factor has a `line` of `by_level`."""

    feature: WireArray
    threshold: WireArray
    line: WireArray
    by_level: WireArray
    missing_left: WireArray
    left: WireArray
    values: WireArray


class Trees(Fitted):
    """Boosted trees and their starting margins, or a forest and none."""

    kind: Literal["trees"] = "trees"
    trees: list[Branches]
    start: WireArray


class NetworkWeights(Fitted):
    """A network's weights, and the centres and scales of its inputs and its outcome."""

    kind: Literal["network"] = "network"
    weights: WireArray
    inputs: WireArray
    outcome: WireArray


class Stabilisers(Fitted):
    """What multiplies the propensity weights of the untreated, and of the treated."""

    kind: Literal["weights"] = "weights"
    factors: WireArray


AnyFitted = Annotated[
    Coefficients | Trees | NetworkWeights | Stabilisers, Field(discriminator="kind")
]


class Finished(Packed):
    """An analysis's result as text, for the sites to sign off. A table starts with headings.

    `figures` is a JSON list of `results.figures`. A `blurred` result `may_be_exact` if every site
    allows. A large `model` comes too, so that each site can measure what it gives away.
    """

    title: str
    tables: dict[str, list[list[str]]]
    remarks: list[str]
    minor: list[str] = []
    statistics: dict[str, str] = {}
    figures: str = "[]"
    blurred: bool = False
    may_be_exact: bool = False
    model: AnyFitted | None = None

    @model_validator(mode="after")
    def _rectangular(self) -> Self:
        if any(len(set(map(len, lines))) != 1 for lines in self.tables.values()):
            raise ValueError("a table needs headings, and as many cells in each row")
        return self


class Task(Packed):
    """One analysis's share of a request. With no asks, it calls for a reply that was held.

    `levels`, each term's `learned` state and other analyses' `predictors` last for the analysis,
    and so do the values to `keep`, which its client declares. The clients of an imputation's
    tables after the first have `later_keeps`.
    """

    naming: Naming | None = None
    levels: dict[str, list[str]] | None = None
    learned: dict[str, WireArray] = Field(default_factory=dict)
    predictors: dict[str, AnyFitted] = Field(default_factory=dict)
    keep: dict[str, WireArray] = Field(default_factory=dict)
    later_keeps: list[dict[str, WireArray]] = Field(default_factory=list)
    asks: list[Ask] = Field(default_factory=list)
    relay: list[Sealed] = Field(default_factory=list)
    ruling: Ruling | None = None
    blurring: Blurring | None = None
    finished: Finished | None = None


class Request(Packed):
    """What the coordinator broadcasts. Every site gets the same bytes.

    If it `waits_for_review`, the round does not end while a part is in review. The request is
    repeated instead, and the reply then holds whatever has since been decided.
    """

    version: str
    run: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    round: Annotated[int, Field(ge=0, lt=2**31)]
    open: Open | None = None
    greetings: list[Greeting] = Field(default_factory=list)
    tasks: dict[str, Task] = Field(default_factory=dict)
    waits_for_review: bool = False


class Refused(Packed):
    """A refusal as it travels.

    If it is `anonymous`, the researcher is not told the site. In place of a subject it may have
    the variables that it is `among`.
    """

    code: str
    wording: str = Field(default_factory=lambda given: wording_of(given.get("code", "")))
    subject: str = ""
    near: str = ""
    among: list[str] = []
    anonymous: bool = False

    @classmethod
    def of(cls, refusal: Refusal) -> Self:
        """Keep only what may leave the site."""
        return cls(code=refusal.code, subject=refusal.subject, near=refusal.near)

    def __str__(self) -> str:
        if not self.among:
            return explain(self.wording, self.subject, self.near)
        names = " or ".join(f"'{name}'" for name in self.among)
        words = explain(self.wording, names, "").replace(f"'{names}'", names)
        if len(self.among) > 1:
            return f"{words} (only the site's output checker is told which)"
        return words


class Slot(Packed):
    """One sum's place in a share. `bits` is the scale of a 64-bit sum; None means 256-bit."""

    name: str
    shape: list[int]
    bits: int | None = None


class Share(Packed):
    """A site's masked sums. `withheld` has a bit for each value that it has blanked."""

    slots: list[Slot]
    wide: bytes
    narrow: bytes
    withheld: bytes = b""


class Measured(Packed):
    """Names the measures whose numbers are in a share. The combinations are for other sites."""

    labels: list[str]
    parts: list[str]
    tails: list[float] = []
    sealed: Sealed


class Consent(Packed):
    """A site's keys to a result's noise, and its masked counts of the people behind each figure."""

    key: bytes
    cohort_key: bytes
    people: Share
    exact: bool = False


class Part(Packed):
    """One analysis's share of a reply.

    `pending` waits for the pooled counts and `review` for a person. When a held reply is called
    for, a site that has already sent its share says `ok` with nothing more. `sign_off`, at the
    opening or with a consent, asks to see the result, and `release` is then the checker's choice.
    `dominated` says that a trial was withheld for its weights. A site that `is_owed` the pooled
    counts has sent its share, and needs them with the next request.
    `dummy`, at the opening, says that the site's rows are made up.
    """

    status: Literal["ok", "refused", "pending", "review"] = "ok"
    refused: Refused | None = None
    offers: dict[str, Offer] = Field(default_factory=dict)
    tokens: Share | None = None
    share: Share | None = None
    sealed: Sealed | None = None
    measured: Measured | None = None
    tried: Share | None = None
    consent: Consent | None = None
    sign_off: bool = False
    release: Literal["exact", "blurred"] | None = None
    dominated: bool = False
    is_owed: bool = False
    dummy: bool = False


class Reply(Packed):
    """What a site sends back for a `round` of a `run`. `refused` turns down the whole request."""

    site: str
    run: str = ""
    round: int = 0
    refused: Refused | None = None
    greeting: Greeting | None = None
    parts: dict[str, Part] = Field(default_factory=dict)

    @property
    def in_review(self) -> list[str]:
        """The analyses whose parts wait for a person."""
        return [name for name, part in self.parts.items() if part.status == "review"]


def sum_name(ask: int, name: str) -> str:
    """Name a sum within a share, given its ask's position in the task."""
    return f"{ask}/{name}"
