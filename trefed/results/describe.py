"""The result of `describe`. None is a figure that is withheld or undefined."""

import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, computed_field

from trefed.arrays import Floats
from trefed.formula.inputs import UNITS
from trefed.options.search import series_label
from trefed.options.summaries import EFFECTIVE_SIZES, DescribeOptions, TestName, weighted_label
from trefed.results import blanks
from trefed.results.base import Blur, Cell, Record, Table
from trefed.results.figures import Dots, Figure, Row, Scale
from trefed.results.group_tests import TEST_WORDS, GroupTest, compare_counts, compare_means
from trefed.results.grouped import GroupedResult
from trefed.results.kinds import Count, Estimated, Given, OwnValue
from trefed.results.noise import ROUND_TO, Noise, count_variance
from trefed.results.quantiles import APPROXIMATE
from trefed.results.ranks import blur_quantiles
from trefed.results.standardise import CLIPPED_SD
from trefed.results.tables import format_cell, format_p
from trefed.results.words import listed
from trefed.stats.summaries.means import difference_of_means, difference_of_shares

UNNAMED = "(rare levels)"
_QUARTILES = ("q1", "median", "q3")
_UNWEIGHTED = ("unweighted_mean", "unweighted_sd")
_OF_NOISE = ("mean_noise", "count_variance")
_BALANCED = 0.1

Line = tuple[str, list[Cell]]


class Spread(Record):
    """A number in one group. `n` counts the rows that have a value.

    With weights, `mean` and `sd` are weighted, and there are no quartiles.
    `mean_noise` is the SD of any blurring of the mean, in standard errors.
    """

    n: Count[int | None]
    missing: Count[int | None]
    mean: Estimated[float | None]
    sd: Estimated[float | None]
    q1: OwnValue[float | None]
    median: OwnValue[float | None]
    q3: OwnValue[float | None]
    unweighted_mean: Estimated[float | None] = None
    unweighted_sd: Estimated[float | None] = None
    mean_noise: Given[float] = Field(default=0.0, exclude_if=operator.not_)

    def unweighted(self) -> Self:
        """Return what a weighted table would have shown without its weights."""
        return self.model_copy(update={"mean": self.unweighted_mean, "sd": self.unweighted_sd})

    def weighted_like(self, exact: Self, noise: Noise, effective: float, columns: int) -> Self:
        """Join blurred unweighted figures with blurred weighted ones."""
        changes = dict(zip(_UNWEIGHTED, (self.mean, self.sd), strict=True))
        changes |= {"mean": None, "sd": None}
        if exact.mean is not None and exact.sd and exact.unweighted_sd:
            # A few heavy people who are alike would leave the weighted SD too small for noise.
            share = noise.share(columns) / math.sqrt(effective)
            shift, stretch = share * noise.normal(2)
            changes["mean"] = exact.mean + shift * max(exact.sd, exact.unweighted_sd)
            changes["sd"] = exact.sd * math.exp(stretch)
        return self.model_copy(update=changes)

    @property
    def has_small(self) -> bool:
        """Whether its figures would give back a small count, or say that all are alike."""
        has_mean = self.mean is not None or self.unweighted_mean is not None
        return 0 in (self.sd, self.unweighted_sd) or (self.missing is None and has_mean)

    def noisy(self, noise: Noise, size: int, columns: int, label: str) -> Self:
        """Blur it, given its group's rows as they are shown."""
        missing = noise.at("missing").count(self.missing, columns) if self.missing else None
        changes: dict[str, Any] = {"missing": missing, "n": missing and max(size - missing, 0)}
        own = noise.among(min(self.n or size, noise.people)).about([label])
        share = own.share(columns, label)
        shift = share * float(own.normal()) / math.sqrt(own.people)
        if self.mean is not None and self.sd:
            changes |= {
                "mean": self.mean + self.sd * shift,
                # Its exact size would tell how few people stand out.
                "mean_noise": 2.0 ** math.ceil(math.log2(share)),
                "sd": self.sd * math.exp(own.influence * own.at("sd").normal()),
            }
        quartiles = np.array([self.q1, self.median, self.q3], float)
        moved = map(blanks.figure, blur_quantiles(quartiles, label, noise))
        return self.model_copy(update=changes | dict(zip(_QUARTILES, moved, strict=True)))


class Counts(Record):
    """A factor in one group. `unnamed` counts the levels that are too rare for a site to name.

    With weights, `shares` has each level's share of the group's weight. Counts are still of rows.
    `count_variance` is what any blurring added to each count.
    """

    n: Count[int | None]
    missing: Count[int | None]
    unnamed: Count[int | None]
    levels: Count[dict[str, int | None]]
    shares: Estimated[dict[str, float | None] | None] = None
    count_variance: Given[float] = Field(default=0.0, exclude_if=operator.not_)

    def unweighted(self) -> Self:
        """Return what a weighted table would have shown without its weights."""
        return self.model_copy(update={"shares": None})

    def without(self, level: str) -> Self:
        """Blank a level."""
        shares = self.shares and self.shares | {level: None}
        return self.model_copy(update={"levels": self.levels | {level: None}, "shares": shares})

    def weighted_like(self, exact: Self, noise: Noise, effective: float, columns: int) -> Self:
        """Join blurred counts with blurred shares. A level with no count has no share."""

        def shown(level: str, share: float | None) -> float | None:
            if not share or not self.levels[level]:
                return None
            # No less than for a level of min_count people, or none would give a share of 1 away.
            spread = max(share * (1 - share), min(noise.min_count / effective, 0.25))
            sd = noise.share(columns) * math.sqrt(spread / effective)
            least = min(0.5 / effective, 0.1)
            return float(np.clip(share + sd * noise.at(level).normal(), least, 1 - least))

        shares = {level: shown(level, share) for level, share in (exact.shares or {}).items()}
        known = [share for share in shares.values() if share]
        if len(known) == len(shares) > 1 and self.missing == self.unnamed == 0:
            shares = {level: share / sum(known) for level, share in zip(shares, known, strict=True)}
        return self.model_copy(update={"shares": shares})

    @property
    def has_small(self) -> bool:
        """Whether a level is small, or is zero or everyone, which must look the same."""
        counts = list(self.levels.values())
        is_whole = len(counts) == 1 and not self.unnamed
        return None in (self.missing, self.unnamed) or not all(counts) or is_whole

    def noisy(self, noise: Noise, size: int, columns: int, label: str) -> Self:
        """Blur it, given its group's rows as they are shown. No count reaches them."""

        def shown(count: int | None, *name: str) -> int | None:
            most = ROUND_TO * ((size - 1) // ROUND_TO)
            noisy = min(noise.at(*name).count(count, columns), most) if count else 0
            return noisy if noisy >= noise.min_count else None

        missing = shown(self.missing, "missing")
        changes = {
            "n": missing and size - missing,
            "missing": missing,
            "unnamed": shown(self.unnamed, "unnamed"),
            "count_variance": count_variance(columns),
            "levels": {level: shown(count, "level", level) for level, count in self.levels.items()},
        }
        return self.model_copy(update=changes)


PartT = TypeVar("PartT", Spread, Counts)


class Column(Record, Generic[PartT]):
    """`smd` is the standardised difference, averaged over pairs of groups.

    With weights it is weighted, and `unweighted_smd` is what it was before.
    """

    overall: PartT
    groups: dict[str, PartT]
    smd: Estimated[float | None]
    unweighted_smd: Estimated[float | None] = None

    @property
    def parts(self) -> list[PartT]:
        """Its figures overall, and then by group."""
        groups: Iterable[Any] = self.groups.values()
        return [self.overall, *groups]

    def with_parts(
        self, parts: list[PartT], smd: float = math.nan, unweighted_smd: float | None = None
    ) -> Self:
        """Return the column with other figures."""
        changes = {
            "overall": parts[0],
            "groups": dict(zip(self.groups, parts[1:], strict=True)),
            "smd": blanks.figure(smd),
            "unweighted_smd": unweighted_smd,
        }
        return self.model_copy(update=changes)

    def without_complements(self) -> Self:
        """Blank what another table's totals would turn into a blank count."""
        return self


class Number(Column[Spread]):
    """A numeric column. A date's figures are in days since 1970."""

    kind: Given[Literal["number"]] = "number"
    is_date: Given[bool]

    def difference(self) -> float:
        """Return the SMD of the groups' figures."""
        figures = np.array([(part.mean, part.sd) for part in self.groups.values()], float)
        return difference_of_means(*figures.reshape(-1, 2).T)

    def test(self, name: TestName, sizes: list[int], rounding: float) -> GroupTest | None:
        """Compare the groups' means. A blank `n` is within a few of the group's size."""
        parts = self.groups.values()
        figures = [
            (part.n or size, part.mean, part.sd and part.sd * math.hypot(1, part.mean_noise))
            for part, size in zip(parts, sizes, strict=True)
        ]
        return compare_means(name, *np.array(figures, float).T)

    def lines(self, sizes: list[int] | None) -> Iterator[Line]:
        """Yield a paper's lines for it, overall and then by group. With weights, no sizes."""
        parts = self.parts
        yield "mean (SD)", [_mean_text(part, self.is_date) for part in parts]
        if sizes:
            yield "median [IQR]", [_median_text(part, self.is_date) for part in parts]
        if self.overall.missing != 0:
            yield "missing", _count_texts([part.missing for part in parts], sizes)


class Factor(Column[Counts]):
    """A factor. `smd` is the standardised difference of its levels' shares."""

    kind: Given[Literal["factor"]] = "factor"

    def difference(self) -> float:
        """Return the SMD of the groups' counts, taking a withheld one as 1."""
        counts = list(map(_amounts, self.groups.values()))
        return difference_of_shares(np.array(counts, float)) if counts else math.nan

    def without_complements(self) -> Self:
        """A level that is blank in just one group is blank in the next smallest too."""
        groups = dict(self.groups)
        for level in self.overall.levels:
            shown = {group: n for group, part in groups.items() if (n := part.levels[level])}
            if shown and len(shown) == len(groups) - 1:
                group = min(shown, key=shown.__getitem__)
                groups[group] = groups[group].without(level)
        return self.model_copy(update={"groups": groups})

    def test(self, name: TestName, sizes: list[int], rounding: float) -> GroupTest | None:
        """Compare the groups' shares, of the levels that have a count in every group."""
        parts = self.groups.values()
        counts = np.array([list(part.levels.values()) for part in parts], float)
        noise = max(part.count_variance for part in parts) + rounding
        return compare_counts(name, counts[:, ~np.isnan(counts).any(axis=0)], noise)

    def lines(self, sizes: list[int] | None) -> Iterator[Line]:
        """Yield a paper's lines for it, overall and then by group. With weights, no sizes."""
        parts = self.parts
        for level in self.overall.levels:
            if sizes:
                yield level, _count_texts([part.levels[level] for part in parts], sizes)
            else:
                yield level, [_share_text(part, level) for part in parts]
        if self.overall.unnamed != 0:
            yield UNNAMED, _count_texts([part.unnamed for part in parts], sizes)
        if self.overall.missing != 0:
            yield "missing", _count_texts([part.missing for part in parts], sizes)


class DescribeResult(GroupedResult):
    """`groups` counts the rows at each level of `by`.

    Where some people have several rows, `people` counts them in all and then in each group.
    `approximate` names the columns that have a rounded or interpolated quartile.
    Under privacy, `count_noise` is the largest SD of the noise on a count in one group.
    `total_weights` and Kish's `effective_sizes`, (Σw)²/Σw², are in the order of `people`.
    """

    options: DescribeOptions
    groups: Count[dict[str, int]]
    people: Count[list[int] | None] = None
    columns: dict[str, Annotated[Number | Factor, Field(discriminator="kind")]]
    approximate: Given[list[str]] = []
    count_noise: Given[float | None] = None
    total_weights: Estimated[list[float] | None] = None
    effective_sizes: Estimated[list[float] | None] = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tests(self) -> dict[str, dict[str, GroupTest]]:
        """Each column's tests. They come from the released figures, so they give nothing back."""
        if self.people or len(self.groups) < 2 or not self.options.tests:
            return {}
        sizes, rounding = list(self.groups.values()), (self.counts_rounded_to**2 - 1) / 12
        return {
            name: {
                test: found
                for test in self.options.test_names
                if (found := column.test(test, sizes, rounding))
            }
            for name, column in self.columns.items()
        }

    def outcomes(self) -> list[str]:
        return [self.options.weights] if self.options.weights else []

    def units(self) -> list[tuple[int, int]]:
        if not self.people:
            return []
        # The groups' people, less all the people, are those who have rows in two groups.
        in_groups = [(sum(self.people[1:]), self.people[0])] if self.groups else []
        return [*zip([self.n, *self.groups.values()], self.people, strict=False), *in_groups]

    def small_parts(self, min_count: int) -> set[str]:
        return super().small_parts(min_count) | {
            self.options.part_of(name, self.setting.derive)
            for name, column in self.columns.items()
            if any(part.has_small for part in column.parts)
        }

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        """Each cell has its own noise, so that two equal counts do not show as equal."""
        sizes = [self.n, *self.groups.values()]
        sizes = [noise.counted(size) for size in sizes] if noise.covers() else sizes
        columns = {
            name: self._noisy(name, noise, sizes).without_complements()
            if noise.covers(name)
            else column
            for name, column in self.columns.items()
        }
        changes = super().blurred_fields(noise, blur) | {"columns": columns}
        if self.people and noise.covers(UNITS):
            changes["people"] = list(map(min, map(noise.counted, self.people), sizes))
        if self.total_weights and noise.covers():
            errors = 1 / np.sqrt(noise.scales["effective sizes"])
            changes["total_weights"] = _stretched(self.total_weights, errors, noise.at("weights"))
        if self.effective_sizes and noise.covers(EFFECTIVE_SIZES):
            own = noise.about([EFFECTIVE_SIZES]).at(EFFECTIVE_SIZES)
            errors = noise.scales["errors of effective sizes"]
            noisy = _stretched(self.effective_sizes, errors, own)
            changes["effective_sizes"] = list(map(float, np.minimum(noisy, sizes)))
        return changes

    def _noisy(self, name: str, noise: Noise, sizes: list[int]) -> Number | Factor:
        column: Any = self.columns[name]
        by = self.options.group_label
        labels = [series_label(name, by, level) for level in (None, *self.groups)]
        if not self.options.weights:
            return self._noisy_rows(name, column, labels, noise, sizes)
        plain: Any = column.with_parts([part.unweighted() for part in column.parts])
        # The weights that raise the noise of weighted figures have no part in these.
        plain = self._noisy_rows(name, plain, labels, replace(noise, fewest=math.inf), sizes)
        own = noise.about(map(weighted_label, labels))
        effective = noise.scales.get(f"effective sizes of {name}", noise.scales["effective sizes"])
        parts = [
            part.weighted_like(
                exact, own.among(size).at(weighted_label(label)), count, len(self.columns)
            )
            for part, exact, size, count, label in zip(
                plain.parts, column.parts, sizes, effective, labels, strict=True
            )
        ]
        noisy: Number | Factor = column.with_parts(
            parts, column.with_parts(parts).difference(), plain.smd
        )
        return noisy

    def _noisy_rows(
        self, name: str, column: Any, labels: list[str], noise: Noise, sizes: list[int]
    ) -> Number | Factor:
        parts = []
        for part, size, label in zip(column.parts, sizes, labels, strict=True):
            changes: dict[str, Any] = {}
            if getattr(part, "sd", None) == 0:
                changes = dict.fromkeys(["mean", "sd", *_QUARTILES])
            # A researcher can make one person's value decide whether a computed column has any.
            if name not in self.setting.derive:
                zeros = [key for key in ("missing", "unnamed") if getattr(part, key, None) == 0]
                changes |= dict.fromkeys(zeros, 0) | ({"n": size} if "missing" in zeros else {})
            noisy = part.noisy(noise.at(label), size, len(self.columns), label)
            parts.append(noisy.model_copy(update=changes))
        blurred: Number | Factor = column.with_parts(parts, column.with_parts(parts).difference())
        return blurred

    @property
    def _by(self) -> str:
        return listed(map(self.labels.of, self.options.by_names or [""]))

    def methods_text(self) -> str:
        by = f", by {self._by}" if self.options.by else ""
        if self.options.tests:
            tests = listed(dict.fromkeys(TEST_WORDS[name] for name in self.options.test_names))
            by += f", and compared the groups by {tests}"
        if self.options.weights:
            return f"summarised numbers by weighted mean (SD), and categories by weighted share{by}"
        return f"summarised numbers by mean (SD) and median [IQR], and categories by count (%){by}"

    def figures(self) -> list[Figure]:
        """Return the balance before and after weighting, with the worst column before it first."""
        known = {k: c for k, c in self.columns.items() if None not in (c.smd, c.unweighted_smd)}
        names = sorted(known, key=lambda name: -(known[name].unweighted_smd or 0))
        groups = {
            "before weighting": [Row(self.labels.of(k), known[k].unweighted_smd) for k in names],
            "after weighting": [Row(self.labels.of(k), known[k].smd) for k in names],
        }
        x = Scale("Absolute standardised difference", including=[0], guides={"0.1": _BALANCED})
        caption = f"Balance between the levels of {self._by}, before and after weighting."
        return [Dots("balance", caption, groups, x)] if names else []

    def file_tables(self) -> list[Table]:
        """Return Table 1's figures one to a row. An empty group is all the rows."""
        rows: list[list[Cell]] = []
        for name, column in self.columns.items():
            for group, part in [(None, column.overall), *column.groups.items()]:
                figures = {k: v for k, v in part if k not in _OF_NOISE}
                counts, shares = figures.pop("levels", {}), figures.pop("shares", None) or {}
                for absent in _QUARTILES if self.options.weights else _UNWEIGHTED:
                    figures.pop(absent, None)
                rows += ([name, group, None, label, value] for label, value in figures.items())
                rows += ([name, group, level, "count", count] for level, count in counts.items())
                rows += ([name, group, level, "share", share] for level, share in shares.items())
            if column.groups:
                rows.append([name, None, None, "smd", column.smd])
            if column.groups and self.options.weights:
                rows.append([name, None, None, "unweighted_smd", column.unweighted_smd])
        return [Table("figures", ["column", "group", "level", "statistic", "value"], rows)]

    def title(self) -> str:
        by = f", by {listed(self.options.by_names)}" if self.options.by else ""
        return f"Table 1{by}" + (
            f", weighted by {self.options.weights}" if self.options.weights else ""
        )

    def tables(self) -> list[Table]:
        rows: list[list[Cell]] = [
            [name, test, *dict(found).values()]
            for name, tests in self.tests.items()
            for test, found in tests.items()
        ]
        tests = Table("tests", ["column", "test", *GroupTest.model_fields], rows, minor=True)
        return [self._for_a_paper(), tests] if rows else [self._for_a_paper()]

    def notes(self) -> list[str]:
        notes = ["Percentages are of all the group's rows, those with missing values included."]
        if self.options.weights:
            notes = [
                "Means, SDs and percentages are weighted, and counts are not. Percentages are of "
                "all the group's weight, that of missing values included. There are no quartiles."
            ]
        if self.people:
            notes.append(
                "Some people have several rows, and every figure but 'people' is of rows. To "
                "describe people, keep one row each with `where`."
            )
        if self.count_noise is not None:
            notes += [
                *super().notes(),
                f"The noise on a group's count has an SD of up to {self.count_noise:,.0f}, and a "
                "count of missing values within three of those is taken as none. Noise tends to "
                "enlarge a small SMD. – is hidden by the noise.",
                CLIPPED_SD,
            ]
        else:
            notes += super().notes()
            cells = (cell for row in self._for_a_paper().rows for cell in row[2:])
            if any("–" in format_cell(cell) for cell in cells):
                notes.append(
                    "– is undefined, or rests on no one or too few people (the min_count rule), "
                    "or would show that a whole group is alike."
                )
        if self.approximate:
            names = ", ".join(self.approximate)
            notes.append(f"Some quartiles of {names} are approximate. {APPROXIMATE}")
        if len(self.groups) > 1:
            pairs = ", averaged over pairs of groups" * (len(self.groups) > 2)
            notes.append(f"SMD is the absolute standardised difference{pairs}.")
        return notes + self._test_notes()

    def _test_notes(self) -> list[str]:
        if not self.options.tests:
            return []
        if self.people:
            return ["There are no tests, since one person's rows are not independent."]
        notes = [
            "p is from the first of the tests that suits a column. Tests leave out missing values "
            "and any level with a blank count, and allow for blurring."
        ]
        if "fisher" in self.options.test_names:
            notes.append("Fisher's test is only for two levels in two groups, with exact counts.")
        return notes

    def _for_a_paper(self) -> Table:
        labels, tests = self.labels, self.tests
        sizes = [self.n, *self.groups.values()]
        counted = {"rows": sizes, "people": self.people} if self.people else {"n": sizes}
        rows: list[list[Cell]] = [
            [label, "", *(f"{size:,}" for size in line), "", ""] for label, line in counted.items()
        ]
        weighed = {"weight": self.total_weights, "effective n": self.effective_sizes}
        rows += ([k, "", *map(format_cell, line), "", ""] for k, line in weighed.items() if line)
        p_values: dict[int, Cell] = {}
        for name, column in self.columns.items():
            first = next(iter(tests.get(name, {}).values()), None)
            p_values[len(rows)] = format_p(first.p_value) if first else None
            smds = [None if d is None else f"{d:.3f}" for d in (column.smd, column.unweighted_smd)]
            for k, (label, cells) in enumerate(column.lines(None if self.total_weights else sizes)):
                shown = labels.level(name, label) if isinstance(column, Factor) else label
                title = "" if k else labels.with_unit(name)
                rows.append([title, shown, *cells, *(["", ""] if k else smds)])
        groups = [labels.group(self.options.levels_in(group), " = ") for group in self.groups]
        differences = ["SMD", "SMD unweighted"] if self.options.weights else ["SMD"]
        headings = ["column", "figure", "overall", *groups, *differences]
        width = len(headings) if len(groups) > 1 else 3 + len(groups)
        headings, rows = headings[:width], [row[:width] for row in rows]
        if tests:
            headings.append("p")
            for position, row in enumerate(rows):
                row.append(p_values.get(position, ""))
        return Table("table_1", headings, rows, nested=True)


def _stretched(values: list[float], errors: Floats, noise: Noise) -> list[float]:
    """Blur some positive figures, given their relative errors."""
    return list(map(float, values * np.exp(noise.share() * errors * noise.normal(len(values)))))


def _amounts(part: Counts) -> list[float]:
    """Return a factor's counts, or its shares, taking what is withheld as one row."""
    counts: list[float] = [n or 1 for n in part.levels.values()]
    return [share or 1 / sum(counts) for share in part.shares.values()] if part.shares else counts


def _share_text(part: Counts, level: str) -> str | None:
    count, share = part.levels[level], (part.shares or {}).get(level)
    return None if count is None or share is None else f"{count:,} ({_percent(share, 1)})"


def _mean_text(spread: Spread, is_date: bool) -> str | None:
    """Show the SD to three significant figures, and the mean to the same place."""
    if spread.mean is None:
        return None
    if is_date:
        return f"{_day(spread.mean)} ({format_cell(spread.sd)} days)"
    if spread.sd is None:
        return f"{format_cell(spread.mean)} ({format_cell(None)})"
    if not spread.sd:
        return f"{spread.mean:.10g} ({format_cell(spread.sd)})"
    places = max(2 - math.floor(math.log10(spread.sd)), 0)
    return f"{spread.mean:,.{places}f} ({spread.sd:,.{places}f})"


def _median_text(spread: Spread, is_date: bool) -> str | None:
    if spread.median is None:
        return None
    values = [spread.median, spread.q1, spread.q3]
    known = [value for value in values if value is not None]
    width = max(known) - min(known) or spread.sd or abs(spread.median) or 1.0
    places = max(2 - math.floor(math.log10(width)), 0)
    median, q1, q3 = (
        "–" if v is None else _day(v) if is_date else f"{round(v, places):.15g}" for v in values
    )
    return f"{median} [{q1}, {q3}]"


def _day(days: float) -> str:
    return str(np.datetime64(math.floor(days), "D"))


def _count_texts(counts: list[int | None], sizes: list[int] | None) -> list[Cell]:
    if sizes is None:
        return [None if count is None else f"{count:,}" for count in counts]
    return [
        None if count is None or not size else f"{count:,} ({_percent(count, size)})"
        for count, size in zip(counts, sizes, strict=True)
    ]


def _percent(count: float, size: int) -> str:
    """Say 0% and 100% only when they are so."""
    text = f"{100 * count / size:.1f}%"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text) if 0 < count < size else text
