"""One analysis at one site: its rows, its client and its stored progress."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from trefed.analyses import find_analysis
from trefed.arrays import AnyArray
from trefed.clients.base import BAD_REQUEST, SumClient
from trefed.data.dataset import Dataset
from trefed.data.rows import Rows
from trefed.errors import Refusal
from trefed.formula.inputs import SITE, Levels
from trefed.options.study import Study
from trefed.privacy.checks import Held
from trefed.protocol import Packed, Refused
from trefed.site.site import Site
from trefed.site.store import StoredArrays

MIN_SITES_TO_POOL = 3


class AnalysisRecord(Packed):
    """`cleared` names the standing cells already checked. A refusal ends an analysis for good."""

    levels: Levels | None = None
    cleared: list[str] = []
    held: Held | None = None
    refused: Refused | None = None


class SiteAnalysis:
    """Builds rows and a client from the study. Later requests carry only parameters."""

    def __init__(self, site: Site, run: str, study: Study, dataset: Dataset, name: str) -> None:
        self.site, self.study, self.dataset, self.name = site, study, dataset, name
        self.options = study.analyses[name]
        self.client_type = find_analysis(self.options.method).client
        self.steps = self.client_type.steps(self.options)
        self._run, self._key = run, f"analysis {list(study.analyses).index(name)}/"
        stored = site.store.get(run, self._key + "record")
        self.record = AnalysisRecord.unpack(stored) if stored else AnalysisRecord()
        self.kept = StoredArrays(site.store, run, self._key + "kept/")
        self._memory = StoredArrays(site.store, run, self._key + "memory/")
        self._client: SumClient[Any] | None = None

    @cached_property
    def rows(self) -> Rows:
        """The rows that the analysis uses."""
        return self.dataset.select(self.study, self.options, self.site.name)

    @cached_property
    def pools_counts(self) -> bool:
        """Whether rules apply to the pooled counts. Otherwise this site's part could be told."""
        return (
            self.study.secure_aggregation
            and len(self.site.roster) >= MIN_SITES_TO_POOL
            and SITE not in self.study.columns(self.options)
        )

    def client(self, min_count: int) -> SumClient[Any]:
        """Return the client, building it if need be."""
        if self._client is None:
            if self.record.levels is None:
                raise Refusal(BAD_REQUEST, "(levels)")
            rows = self.rows.with_levels(self.record.levels)
            self._client = self.client_type(
                self.study, self.options, rows, self.kept, self._memory, min_count
            )
            if folder := self.site.store.folder:
                number = list(self.study.analyses).index(self.name) + 1
                self._client.workspace = folder / "workspace" / self._run / f"analysis-{number}"
        return self._client

    def agree_levels(self, levels: Levels) -> None:
        """Take the levels that the coordinator has merged from the sites' offers."""
        self.record.levels, self.record.cleared, self._client = levels, [], None

    def keep(self, arrays: Mapping[str, AnyArray]) -> None:
        """Store pooled values for the rest of the analysis."""
        self.kept.update(arrays)
        if any(name.startswith("learned/") for name in arrays):
            self._client = None

    def save(self) -> None:
        """Store the record."""
        self.site.store.put(self._run, self._key + "record", self.record.pack())
