"""A methods section for a paper, which says only what the study and its results show."""

from collections.abc import Iterator, Mapping

from trefed.options.study import Setting
from trefed.report.contents import Contents
from trefed.results.base import Result
from trefed.results.labels import Labels
from trefed.results.study import StudyResults
from trefed.results.words import listed


def methods_paragraphs(results: StudyResults) -> list[str]:
    """Describe the federation, and then each analysis that gave a result."""
    contents = Contents(results)
    valid, titles = contents.valid, contents.titles
    if not valid:
        return []
    first = next(iter(valid.values()))
    described = list(_analyses(contents.main, titles))
    if any(getattr(result, "covariance", None) for result in valid.values()):
        described.append("Coefficients have 95% Wald confidence intervals and two-sided p-values.")
    if failed := [f"“{titles[name]}”" for name in results.analyses if name not in valid]:
        described.append(f"We also planned {listed(failed)}, which gave no valid result.")
    opening = [_federation(results, first.setting), *_cohort(first.setting, first.labels)]
    return [" ".join(opening), " ".join(described)]


def _federation(results: StudyResults, setting: Setting) -> str:
    versions = results.provenance.versions if results.provenance else {}
    software = f"trefed {versions['trefed']} on Flower {versions['flwr']}" if versions else "trefed"
    kind = "simulated site" if results.simulated else "Trusted Research Environment"
    count, data = len(results.sites), "made-up dummy data" if results.dummy else "data"
    text = (
        f"We analysed {data} held in {count} {kind}{'s' * (count != 1)} "
        f"({listed(results.sites)}) by federated analysis with {software}. No individual's record "
        "left its site: each returned sums over its own records, subject to its disclosure policy."
    )
    if setting.secure_aggregation and count > 1:
        but = ", except for analyses of one site alone" if _has_one_site_alone(results) else ""
        return (
            f"{text} The sums were securely aggregated, so the coordinator saw only their "
            f"total{but}."
        )
    return f"{text} The coordinator could see each site's sums."


def _has_one_site_alone(results: StudyResults) -> bool:
    valid = {name: r for name, r in results.analyses.items() if isinstance(r, Result)}
    analyses = {name: result.options for name, result in valid.items()}
    return any(
        len(result.chosen_sites or ()) == 1 or result.options.at_each_site(analyses, "")
        for result in valid.values()
    )


def _cohort(setting: Setting, labels: Labels) -> list[str]:
    cohort = setting.cohort
    tests = [f"met the condition {labels.condition(cohort.where)}"] if cohort.where else []
    tests += (
        [f"had a value for {listed(map(labels.of, cohort.complete))}"] if cohort.complete else []
    )
    sentences = [f"We included records that {listed(tests)}."] if tests else []
    if levelled := [labels.of(name) for name, v in setting.variables.items() if v.missing]:
        sentences.append(f"Missing values of {listed(levelled)} formed a category of their own.")
    return sentences


def _analyses(valid: Mapping[str, Result], titles: Mapping[str, str]) -> Iterator[str]:
    """Yield a sentence for each analysis. What an earlier one has said is not said again."""
    first_with: dict[tuple[str, ...], str] = {}
    last_counts = ""
    for name, result in valid.items():
        options = result.options
        done = result.methods_text()
        if getattr(options, "weights", None):
            done += f", with {options.weight_type} weights from {result.labels.of(options.weights)}"
        if imputation := getattr(result, "imputation", None):
            done += imputation.methods_text()
        # A repeat learns its own knots. A penalty or a k that differs has to be stated.
        has_estimates_only = getattr(result, "covariance", None)
        asked = options.model_dump_json(exclude={"where", "sites", "label"})
        same = ("" if has_estimates_only else done, asked)
        is_repeat = first_with.setdefault(same, name) != name
        done = f"repeated “{titles[first_with[same]]}”" if is_repeat else done
        if options.where or is_repeat:
            where = options.where and result.labels.condition(options.where)
            rows = f"records with {where}" if where else "the whole cohort"
            done += f"{'' if is_repeat else ','} in {rows}"
        if result.chosen_sites:
            done += f", at {listed(result.chosen_sites)} only"
        counts = result.counts_text()
        aside = f"; {counts}" if counts and counts != last_counts else ""
        last_counts = counts or last_counts
        yield f"We {done} (“{titles[name]}”{aside})."
        if result.blurred:
            yield (
                "To protect individuals, that analysis's counts were rounded and a little noise "
                "was added to its figures, which its confidence intervals allow for."
            )
        if privacy := options.privacy:
            yield (
                f"That analysis was differentially private (ε = {privacy.epsilon:g}, δ = "
                f"{privacy.delta:g} for each person at each site), so its figures include noise."
            )
