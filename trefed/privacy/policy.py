"""A site's rules. Nothing in a request can change them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt

from trefed.clients.declaration import Ingress
from trefed.formula.names import folded
from trefed.options.privacy import Privacy
from trefed.options.settings import Settings, read_toml


class StandingApproval(Settings):
    """Studies that need no approval of their own. What it leaves out, it does not restrict."""

    researcher: str
    dataset: str | list[str] | None = None
    columns: list[str] | None = None
    methods: list[str] | None = None

    def covers(
        self, researcher: str | None, datasets: Iterable[str], method: str, columns: Iterable[str]
    ) -> bool:
        """Tell whether it approves one analysis, which reads all of some datasets."""
        named = [self.dataset] if isinstance(self.dataset, str) else self.dataset
        return (
            researcher == self.researcher
            and (named is None or set(datasets) <= set(named))
            and (self.methods is None or method in self.methods)
            and (self.columns is None or all(_is_among(name, self.columns) for name in columns))
        )


class Policy(Settings):
    """The thresholds follow ACRO's and DataSHIELD's figures.

    A real site must list its `methods`, and allows no differential privacy without a `budget`.
    Any other list that is left out allows everything.
    """

    methods: list[str] | None = None
    datasets: list[str] | None = None
    columns: list[str] | None = None
    forbidden_columns: list[str] = []
    ingress: list[Ingress] = ["statistics", "trees", "network"]
    require_masking: bool = True
    require_dp: bool | list[str] = False
    budget: Privacy | None = None
    honest_sites: PositiveInt = 1

    min_count: Annotated[int, Field(ge=1, le=10_000)] = 10
    max_parameters_per_row: PositiveFloat = 0.33
    max_levels: PositiveInt = 1_000
    max_dominance: Annotated[float, Field(ge=0.1, le=1)] = 0.9
    differencing: bool = True
    on_finding: Literal["blur", "ask", "refuse", "exact"] = "blur"
    max_blurred: PositiveInt = 50
    round_counts_to: Annotated[int, Field(ge=1, le=1_000)] = 1

    max_rounds: PositiveInt = 20_000
    max_asks: PositiveInt = 100_000
    max_bytes_in: PositiveInt = 2**35
    max_bytes_out: PositiveInt = 2**35
    max_request_mib: Annotated[int, Field(ge=1, le=2_000)] = 256
    max_withheld: PositiveInt = 50
    max_refusals_a_day: PositiveInt = 200

    review: Literal["automated", "semi-automated", "manual"] = "semi-automated"
    standing_approvals: list[StandingApproval] = []
    sign_off: bool = False
    min_checkers: Annotated[int, Field(ge=1, le=2)] = 1

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that holds the policy's keys, or a `[policy]` table as site.toml does."""
        given = read_toml(path)
        return cls.checked(given.get("policy", given), str(path))

    def rehearsed(self, *, exact: bool = False) -> Self:
        """Return the policy for a simulation, which acts as though the study were approved.

        With `exact`, it also acts as though a checker released whatever the gate would blur.
        """
        unasked = "blur" if self.on_finding == "ask" else self.on_finding
        changes = {
            "review": "automated",
            "sign_off": False,
            "on_finding": "exact" if exact else unasked,
        }
        return self.model_copy(update=changes)

    @property
    def has_findings(self) -> bool:
        """Whether a result whose own figures give a small count is a finding."""
        return self.min_count > 1 and self.on_finding != "exact"

    @property
    def protects_differences(self) -> bool:
        """Whether a result that could be combined with others to isolate someone is a finding."""
        return self.differencing and self.has_findings

    def allows_column(self, name: str) -> bool:
        """Tell whether a study may read a column, however it spells the name."""
        listed = self.columns is None or _is_among(name, self.columns)
        return listed and not _is_among(name, self.forbidden_columns)

    def requires_dp(self, method: str) -> bool:
        """Tell whether a method may run only with differential privacy."""
        required = self.require_dp
        return required if isinstance(required, bool) else method in required


def _is_among(name: str, names: Iterable[str]) -> bool:
    return folded(name) in map(folded, names)
