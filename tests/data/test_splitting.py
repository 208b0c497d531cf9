"""Splitting one table into sites."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from support import close, estimates, fit

from trefed.analyses import parse_results, parse_study
from trefed.data.splitting import Split, split, split_to_files
from trefed.errors import StudyError

FRAME = pl.DataFrame(
    {
        "row": range(1400),
        "id": np.arange(1400) // 2,
        "area": ["North East", "../south"] * 700,
        "y": np.random.default_rng(0).normal(size=1400),
    }
)
MODEL = {"method": "glm", "formula": "y ~ row"}
STUDY = parse_study({"cohort": {"person": "id"}, "analyses": {"main": MODEL}})


def test_by_a_column_into_files_with_safe_names(tmp_path):
    files = split_to_files(FRAME, Split(split_by="area"), STUDY, tmp_path)
    assert files == {name: tmp_path / f"{name}.parquet" for name in ("south", "North-East")}
    line = np.polyfit(FRAME["row"], FRAME["y"], 1)[::-1]
    assert estimates(fit(files, **MODEL)) == close(list(line))


def test_whole_numbers_come_back_wide_enough_to_compute_with():
    frame = pl.DataFrame({"g": ["a", "b"], "age": [99, 98]})
    assert (split(frame, Split(split_by="g"))["a"]["age"] ** 2).to_list() == [9801]


def test_from_the_command_line(tmp_path):
    FRAME.write_csv(tmp_path / "all.csv")
    (tmp_path / "study.toml").write_text('[analyses.main]\nmethod = "glm"\nformula = "y ~ row"')
    arguments = "simulate study.toml all.csv --sites 4 --skew 0.8 --skew-by row --together id"
    subprocess.run([sys.executable, "-m", "trefed", *arguments.split()], cwd=tmp_path, check=True)
    results = parse_results((tmp_path / "results" / "results.json").read_text())
    assert results.sites == ["site1", "site2", "site3", "site4"]
    assert estimates(results["main"]) == close(list(np.polyfit(FRAME["row"], FRAME["y"], 1)[::-1]))


def test_at_random_with_unequal_sizes_keeps_each_person_whole():
    sites = split(FRAME, Split(sites=3, skew=0.5), STUDY)
    assert [len(rows) for rows in sites.values()] == [800, 400, 200]
    assert sum(rows["id"].n_unique() for rows in sites.values()) == 700
    assert pl.concat(sites.values()).sort("row").equals(FRAME)
    assert split(FRAME, Split(sites=3, skew=0.5), STUDY)["site3"].equals(sites["site3"])
    assert not split(FRAME, Split(sites=3, skew=0.5, seed=1), STUDY)["site3"].equals(sites["site3"])


@pytest.mark.parametrize("skew", [0.3, 0.7, 1])
def test_skew_is_a_correlation_of_normal_scores(skew):
    # The upper half of one normal score has a mean of ρ·√(2/π) in another.
    sites = split(FRAME, Split(sites=2, skew=skew, skew_by="y"))
    assert sites["site2"]["y"].mean() == pytest.approx(skew * np.sqrt(2 / np.pi), abs=0.08)


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({}, "either a column"),
        ({"split_by": "aera"}, "did you mean 'area'"),
        ({"split_by": "row"}, "2 to 100 values"),
        ({"sites": 3, "skew": 1}, "would have no rows"),
        ({"sites": 3, "skew_by": "y"}, "how much skew"),
    ],
)
def test_a_split_that_cannot_be_made(how, words):
    with pytest.raises(StudyError, match=words):
        split(FRAME, Split.checked(how, "split"))
