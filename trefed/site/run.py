"""One run at one site. It is a cache: all that it needs to be rebuilt is in the site's store."""

import json
import os
from dataclasses import replace
from functools import cached_property
from typing import Self

from trefed.analyses import parse_study
from trefed.data.dataset import Dataset
from trefed.data.linked.links import Linked, Links
from trefed.data.tables import Table
from trefed.errors import Reason, Refusal, StudyError
from trefed.options.placement import PlacedStudy
from trefed.privacy.admission import objections_to_summary
from trefed.privacy.approval import check_approval
from trefed.privacy.run_keys import Handshake, RunKeys
from trefed.protocol import Open, Packed
from trefed.site.analysis import SiteAnalysis
from trefed.site.facts import check_restore
from trefed.site.site import Site

OTHER_ROSTER = Reason("other_roster", "the study is not for exactly the sites that it has pinned")
ALREADY_RUN = Reason("already_run", "it has run this signed study before; submit it again")
BAD_STUDY = Reason("bad_study", "it cannot run the study: {subject}")
DATA_CHANGED = Reason("data_changed", "its data changed during the run; start the study again")


class RunRecord(Packed):
    """What a site stores about a run. `keys` come with the first request after the opening."""

    opening: Open
    secret: bytes
    fingerprint: bytes = b""
    keys: RunKeys | None = None


class SiteRun:
    """The study, keys and analyses of a run."""

    def __init__(self, site: Site, run: str, record: RunRecord) -> None:
        self.site, self.id, self.record = site, run, record
        try:
            study = parse_study(json.loads(record.opening.study)).unlabelled()
            self.study = PlacedStudy.of(study, site.roster)
        except StudyError as error:
            # The message comes from the study's own text alone.
            raise Refusal(BAD_STUDY, str(error)) from None
        self.dataset_name, self.dataset = self._find_dataset()
        self.cohort = self._with_links(self.dataset)
        self._analyses: dict[str, SiteAnalysis] = {}

    def _find_dataset(self) -> tuple[str, Dataset]:
        """A site that no analysis chooses need not hold the dataset."""
        site, study = self.site, self.study
        try:
            name = site.dataset_name(study.cohort.dataset)
        except Refusal:
            if any(site.name in study.taking_part(name) for name in study.analyses):
                raise
            return "", Dataset(Table({})).stand_in(study)
        return name, site.datasets[name]

    def _with_links(self, dataset: Dataset) -> Dataset:
        """Return the dataset as this run reads it."""
        site, study, run = self.site, self.study, self.id
        cohort = replace(dataset, is_real=not site.simulated).for_study(study)
        if not study.summaries:
            return cohort

        def linked(found: Dataset) -> Linked:
            return replace(found, is_real=not site.simulated).as_linked(study)

        def is_own(asked: str) -> bool:
            return asked == (study.cohort.dataset or self.dataset_name)

        def find(asked: str) -> Linked:
            return linked(dataset if is_own(asked) else site.datasets[site.held(asked)])

        def may_read(name: str) -> bool:
            return not any(objections_to_summary(site.policy, study, name))

        def witness(name: str, digest: bytes) -> None:
            """A database has no fingerprint short of a scan, so a run is tied to what it gave."""
            if (site.store.get(run, f"summary {name}") or digest) != digest:
                raise Refusal(DATA_CHANGED)
            site.store.put(run, f"summary {name}", digest)

        kept = witness if site.store.folder else None
        links = Links(study, linked(cohort), find, may_read, kept, is_own)
        return replace(cohort, links=links)

    @classmethod
    def begin(cls, site: Site, run: str, opening: Open) -> Self:
        """Start a run with a fresh secret. The study is not even parsed unless it is approved."""
        if sorted(opening.sites) != sorted(site.roster):
            raise Refusal(OTHER_ROSTER)
        if site.needs_approval:
            check_approval(run, opening, site.roster, site.researchers)
        if site.store.has_ended(run):
            raise Refusal(ALREADY_RUN)
        if site.store.folder:
            check_restore(site.store, opening)
            site.store.forget_idle_runs()
        begun = cls(site, run, RunRecord(opening=opening, secret=os.urandom(32)))
        if site.store.folder:
            begun.record.fingerprint = begun.cohort.table.fingerprint
        begun.save()
        return begun

    @classmethod
    def resume(cls, site: Site, run: str) -> Self:
        """Rebuild a run that this site has begun."""
        resumed = cls(site, run, RunRecord.unpack(site.store.get(run, "run") or b""))
        if site.store.folder and resumed.record.fingerprint != resumed.cohort.table.fingerprint:
            raise Refusal(DATA_CHANGED)
        return resumed

    def save(self) -> None:
        """Store the record."""
        self.site.store.put(self.id, "run", self.record.pack())

    @property
    def researcher(self) -> str | None:
        """Who signed the study, or None at a simulated site that checks no signature."""
        approval = self.record.opening.approval
        return approval.researcher if approval and self.site.needs_approval else None

    @cached_property
    def handshake(self) -> Handshake:
        """This site's side of the key agreement."""
        site, record = self.site, self.record
        opening = self.id.encode() + record.opening.pack()
        return Handshake(site.name, site.identity, site.roster, opening, record.secret)

    @property
    def keys(self) -> RunKeys:
        """The agreed keys."""
        if self.record.keys is None:
            raise ValueError("the keys are not agreed yet")
        return self.record.keys

    def analysis(self, name: str) -> SiteAnalysis:
        """Return one of the study's analyses."""
        if name not in self._analyses:
            self._analyses[name] = SiteAnalysis(
                self.site, self.id, self.study, self.dataset_name, self.cohort, name
            )
        return self._analyses[name]

    def keep_only(self, names: set[str]) -> None:
        """Free the memory of analyses that are over."""
        self._analyses = {k: v for k, v in self._analyses.items() if k in names}
