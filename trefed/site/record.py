"""What a site stores of one analysis between rounds."""

from pydantic import Field

from trefed.formula.inputs import Levels
from trefed.privacy.checks import Check, Finding
from trefed.protocol import Packed, Part, Refused, Share, WireArray
from trefed.site.checker_view import Shown


class Held(Packed):
    """A masked reply that has not left, and the checks that wait on pooled counts."""

    share: Share
    checks: list[Check]
    question: bytes
    shown: list[Shown]


class Owed(Packed):
    """The checks of a reply that has left, whose pooled counts must come with the next request."""

    checks: list[Check]
    question: bytes


class Waiting(Packed):
    """A reply that waits on a person's decision about one item."""

    item: int
    part: Part


class Usage(Packed):
    """What an analysis has asked for so far. Each has a limit, `max_NAME`, in the policy."""

    rounds: int = 0
    asks: int = 0
    bytes_in: int = 0
    bytes_out: int = 0


class AnalysisRecord(Packed):
    """A refusal ends an analysis for good.

    `known` are the levels that had been named when the rest were first sought.
    `cleared` names the standing checks already made. `findings` are those on the reply in hand,
    and `approved` those that a person has accepted for the whole fit. `rest_approved` says on whose
    word its clean replies need no more approval. `measured` labels its vectors in the history, and
    `batches` has the question that came with each batch of them.
    `few` counts this site's people behind a measure, where they are few. `telling` is why the gate
    would blur the result, which `may_be_exact` if the checker so chooses.
    `released` says that sums have left. `withheld` counts dominated
    trials, and `spent` is the share of its privacy budget that it has used.
    `blanked` names what has counted towards the researcher's ration.
    """

    admitted: bool = False
    known: Levels | None = None
    levels: Levels | None = None
    learned: dict[str, WireArray] = {}
    cleared: list[str] = []
    measured: list[str] = []
    batches: list[bytes] = []
    few: dict[str, int] = {}
    telling: list[Finding] = []
    may_be_exact: bool = False
    usage: Usage = Field(default_factory=Usage)
    withheld: int = 0
    blanked: list[str] = []
    spent: float = 0.0
    held: Held | None = None
    owed: Owed | None = None
    findings: list[Finding] = []
    waiting: Waiting | None = None
    approved: list[Finding] = []
    rest_approved: str = ""
    released: bool = False
    finished: bool = False
    refused: Refused | None = None
