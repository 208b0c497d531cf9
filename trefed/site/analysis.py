"""One analysis at one site: its rows, its client and its stored progress."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from trefed.analyses import analysis_for
from trefed.arrays import AnyArray
from trefed.clients.base import BAD_REQUEST, SumClient
from trefed.data.completion import AS_IT_IS, Completion, Filling
from trefed.data.dataset import Dataset
from trefed.data.private_rows import private_rows
from trefed.data.rows import Rows
from trefed.data.variables import leaves_out, study_rows
from trefed.errors import Refusal
from trefed.formula.inputs import SITE, Levels
from trefed.options.impute import ImputeOptions
from trefed.options.imputed import may_lack
from trefed.options.placement import PlacedStudy
from trefed.options.pooling import pools_counts
from trefed.predictors.base import AnyPredictor
from trefed.predictors.received import predictor_of
from trefed.privacy.hashing import digest
from trefed.privacy.policy import Policy
from trefed.privacy.rules.design import DesignRules
from trefed.protocol import AnyFitted, Refused, Task
from trefed.site.record import AnalysisRecord
from trefed.site.site import Site
from trefed.site.store import StoredArrays

if TYPE_CHECKING:
    from trefed.clients.imputation.impute import ImputeClient


class Imputer(NamedTuple):
    """An imputation at this site, and the client that holds its values."""

    analysis: "SiteAnalysis"
    client: "ImputeClient"


class SiteAnalysis:
    """Builds rows and a client from the study. Later requests carry only parameters.

    A site that is not among its `sites` has a `dataset` with no rows, and adds zeros. It still
    measures those zeros, since a result less one from all the sites would be its own people's.
    One that runs on an imputation has a client for each of its `tables`. Any other has one table.
    """

    def __init__(
        self,
        site: Site,
        run: str,
        study: PlacedStudy,
        dataset_name: str,
        dataset: Dataset,
        name: str,
    ) -> None:
        self.site, self.study, self.name = site, study, name
        self.sites, self.branch = study.taking_part(name), study.branches.get(name)
        self.is_chosen = site.name in self.sites
        self.whole_dataset = dataset if site.simulated else replace(dataset, is_real=True)
        self.dataset = self.whole_dataset if self.is_chosen else self.whole_dataset.stand_in(study)
        self.owner = digest("owner", run, name)[:12]
        self.dataset_name = dataset_name
        self.options = study.analyses[name]
        self.client_type = analysis_for(self.options).client
        self.steps = self.client_type.steps(self.options)
        self._run, self._key = run, f"analysis {list(study.analyses).index(name)}/"
        stored = site.store.get(run, self._key + "record")
        self.record = AnalysisRecord.unpack(stored) if stored else AnalysisRecord()
        self._imputation = study.imputation(self.options)
        self.tables = range(self._imputation.m if self._imputation else 1)
        self._arrays: dict[str, StoredArrays] = {}
        self._completed: dict[int, Rows] = {}
        self._clients: dict[int, SumClient[Any]] = {}
        self._rules: dict[int, DesignRules] = {}
        self.allowed_by: Policy | None = None

    @property
    def datasets_read(self) -> list[str]:
        """Its cohort's dataset, and those that it summarises."""
        linked = [k for k in self.study.linked_tables(self.options) if k in self.site.datasets]
        return list(dict.fromkeys([self.dataset_name, *linked]))

    @cached_property
    def predictors(self) -> dict[str, AnyPredictor]:
        """Those that it has been sent, by their analyses' names. Its rows share the mapping."""
        stored = self.site.store.get(self._run, self._key + "predictors")
        given = Task.unpack(stored).predictors if stored else {}
        return {name: predictor_of(self.study.analyses[name], given[name]) for name in given}

    @property
    def awaits_predictions(self) -> bool:
        """Whether some of its variables come from a predictor that it has yet to be handed."""
        asked = self.study.predictions(self.options).values()
        return any(one.analysis not in self.predictors for one in asked)

    @cached_property
    def rows(self) -> Rows:
        """The rows that the analysis uses, or those that it could once values are imputed."""
        return self._select(awaited=self._imputation.columns if self._imputation else [])

    def unfiltered_rows(self, names: Sequence[str] = ()) -> Rows:
        """Return all the dataset's rows, with some variables, or else what the filters read."""
        study, dataset = self.study, self.dataset
        names = names or study.needed(study.conditions(self.options))
        completion = Completion(may_lack(study, self.options), AS_IT_IS.fillings, ())
        rows = study_rows(
            dataset.table, study, names, self.site.name, self.predictors, completion, dataset.links
        )
        rows.people = dataset.people(dataset.person_in(study))
        return rows

    def rows_of(self, table: int) -> Rows:
        """Return the rows of one of its tables."""
        if self.imputer is None:
            return self.rows
        if table not in self._completed:
            fillings = self.imputer.client.fillings(table) if self.is_chosen else {}
            self._completed[table] = self._select(fillings=fillings)
        return self._completed[table]

    @cached_property
    def imputer(self) -> Imputer | None:
        """The imputation that it runs on, if any. That has ended, so it is read from the store."""
        name = self.study.imputed_by(self.options)
        if name is None:
            return None
        site, study = self.site, self.study
        source = SiteAnalysis(site, self._run, study, self.dataset_name, self.whole_dataset, name)
        if source.record.refused or source.record.held or source.record.waiting:
            raise Refusal(BAD_REQUEST, "(an imputation that has not passed)")
        return Imputer(source, cast("ImputeClient", source.client(site.policy.min_count)))

    def _select(
        self, *, fillings: Mapping[str, Filling] = AS_IT_IS.fillings, awaited: Sequence[str] = ()
    ) -> Rows:
        if self.awaits_predictions:
            raise Refusal(BAD_REQUEST, "(a step before its predictors)")
        if self.options.privacy:
            rows = private_rows(self.dataset, self.study, self.options, self.site.name)
            return replace(rows, predictors=self.predictors)
        row_order = partial(self.client_type.row_order, self.options)
        completion = AS_IT_IS
        if self._imputation or isinstance(self.options, ImputeOptions):
            completion = Completion(may_lack(self.study, self.options), fillings, awaited)
        return self.dataset.select(
            self.study, self.options, self.site.name, row_order, self.predictors, completion
        )

    @cached_property
    def pools_counts(self) -> bool:
        """Whether rules apply to the pooled counts. Otherwise this site's part could be told."""
        return pools_counts(self.study, self.options, len(self.site.roster))

    @cached_property
    def must_have_rows(self) -> bool:
        """Whether the result would show that this site has none, which the study does not say."""
        study, name = self.study, self.site.name
        if not self.is_chosen:
            return False
        modelled = study.needed(item.node for item in self.options.inputs())
        is_a_term = SITE in modelled and not self.dataset.table.has(SITE)
        if not is_a_term and not (self.branch and self.branch.is_own):
            return False
        return self.site.policy.min_count > 1 and not leaves_out(study, self.options, name)

    @property
    def needs_sign_off(self) -> bool:
        """Whether a person must pass the result. No rule can tell what a large model holds."""
        is_large = self.client_type.disclosure.is_large_model
        is_exposed = is_large and self.is_chosen and not self.options.privacy
        return self.site.policy.sign_off or (is_exposed and not self.site.simulated)

    def client(self, min_count: int, table: int = 0) -> SumClient[Any]:
        """Return a table's client, building it if need be."""
        if table not in self._clients:
            if self.record.levels is None:
                raise Refusal(BAD_REQUEST, "(levels)")
            rows = self.rows_of(table).with_levels(self.record.levels)
            state = self.kept_for(table), self._stored(table, "memory")
            client = self._clients[table] = self.client_type(
                self.study, self.options, rows.with_learned(self.record.learned), *state, min_count
            )
            client.draws_secret = self.site.draws_secret
            client.none_is_few = self.is_chosen and (self.pools_counts or self.must_have_rows)
            self._rules.pop(table, None)
            if folder := self.site.store.folder:
                number = list(self.study.analyses).index(self.name) + 1
                client.workspace = folder / "workspace" / self._run / f"analysis-{number}"
        return self._clients[table]

    def rules(self, client: SumClient[Any], table: int = 0) -> DesignRules:
        """Return the rules on a client's terms, which cache what they can between rounds."""
        if table not in self._rules:
            self._rules[table] = DesignRules(client, self.site.policy, self.pools_counts)
        return self._rules[table]

    def kept_for(self, table: int) -> StoredArrays:
        """Return the pooled values that a table's client has been handed."""
        return self._stored(table, "kept")

    def _stored(self, table: int, kind: str) -> StoredArrays:
        prefix = f"{self._key}table {table}/{kind}/" if table else f"{self._key}{kind}/"
        if prefix not in self._arrays:
            self._arrays[prefix] = StoredArrays(self.site.store, self._run, prefix)
        return self._arrays[prefix]

    def refuse(self, refused: Refused) -> None:
        """End the analysis for good. It gives no result, so it stands in no later one's way."""
        record = self.record
        record.refused, record.held, record.waiting, record.findings = refused, None, None, []
        self.site.history.withdraw(self.names_of(range(len(record.measured))))

    def names_of(self, positions: Iterable[int]) -> list[bytes]:
        """Return the names that every site's history gives some of its measures."""
        return [digest("measure", self.owner, position)[:8] for position in positions]

    def agree_levels(self, levels: Levels) -> None:
        """Take the levels that the coordinator has merged from the sites' offers."""
        self.record.levels, self.record.cleared, self._clients = levels, [], {}

    def take_predictors(self, given: Mapping[str, AnyFitted]) -> None:
        """Store other analyses' fitted numbers for the rest of this one."""
        for name, fitted in given.items():
            self.predictors[name] = predictor_of(self.study.analyses[name], fitted)
        every = Task(predictors={name: one.fitted for name, one in self.predictors.items()})
        self.site.store.put(self._run, self._key + "predictors", every.pack())

    def learn(self, states: dict[str, AnyArray]) -> None:
        """Take the pooled scaling, polynomials and knots of the terms."""
        self.record.learned, self._clients = states, {}

    def save(self) -> None:
        """Store the record."""
        self.site.store.put(self._run, self._key + "record", self.record.pack())
