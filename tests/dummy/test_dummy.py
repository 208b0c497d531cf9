"""Made-up sites, on which studies must run under the default policy."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import polars as pl
import pytest
from support import rdata, split

import trefed
from trefed.analyses import load_study
from trefed.dummy.files import write_sites
from trefed.errors import StudyError

HERE = Path(__file__).parent
STUDIES = {path.parent.name: path for path in HERE.parents[1].glob("simulations/*/study.toml")}
STUDIES |= {path.stem: path for path in HERE.glob("studies/*.toml")}
# Their cost lies in repeating rounds, which no data would change.
FEWER = {"n_estimators": 3, "rounds": 3, "m": 2, "iterations": 2, "path_length": 4}
SIMPLE = {"analyses": {"main": {"method": "glm", "formula": "y ~ x + z", "family": "binomial"}}}


def one(formula, **tables):
    return {"analyses": {"main": {"method": "glm", "formula": formula}}} | tables


def stacked(study, **options):
    return pl.concat(trefed.dummy_sites(study, **options).values())


@pytest.mark.parametrize("name", sorted(STUDIES))
def test_a_whole_study_runs_on_its_dummy_files(name, tmp_path):
    study = load_study(STUDIES[name])
    paths = write_sites(trefed.dummy_sites(study, rows=3000), tmp_path)
    for key, options in study.analyses.items():
        fewer = {option: count for option, count in FEWER.items() if hasattr(options, option)}
        study.analyses[key] = options.model_copy(update=fewer)
    with trefed.simulate({path.stem: path for path in paths}) as fed:
        results = fed.run(study)
    assert not [found.error for found in results.analyses.values() if found.status == "failed"]
    assert all(result.dummy for result in results.analyses.values())


def test_a_seed_gives_the_same_sites_in_another_process(tmp_path):
    command = [sys.executable, "-m", "trefed", "dummy", STUDIES["nafld"], "--rows", "300"]
    printed = subprocess.check_output([*command, "--seed", "4"], cwd=tmp_path, text=True)
    assert "trefed simulate" in printed
    for seed, is_same in [(4, True), (5, False)]:
        sites = trefed.dummy_sites(STUDIES["nafld"], rows=300, seed=seed)
        written = (tmp_path / "dummy/site2/events.csv").read_text()
        assert (written == sites["site2"]["events"].write_csv()) == is_same


def test_declarations_bound_the_values():
    variables = {"x": {"bounds": [-3, -1]}, "z": {"levels": ["b", "a"], "missing": "unknown"}}
    frame = stacked(one("y ~ x + z", variables=variables))
    assert -3 <= frame["x"].min() < -2.9 < -1.1 < frame["x"].max() <= -1
    assert set(frame["z"]) == {"a", "b", None}


def test_a_band_that_ends_at_a_bound_has_rows():
    frame = stacked(one("y ~ cut(x, c(-1, 0, 8))", variables={"x": {"bounds": [0, 8]}}))
    assert 0.1 < (frame["x"] == 0).mean() < 0.9


def test_many_narrow_conditions_keep_most_rows_and_exclude_some():
    where = " & ".join(f"x{k} > {k} & x{k} < {k}.01" for k in range(1, 9))
    frame = stacked(one("y ~ z", cohort={"where": where}))
    kept = frame.filter(pl.col(f"x{k}").is_between(k, k + 0.01, "none") for k in range(1, 9))
    assert 0.6 < kept.height / frame.height < 0.95


def test_records_hold_the_codes_of_the_lists_and_belong_to_the_sites_people():
    site = trefed.dummy_sites(STUDIES["records"], rows=600)["site1"]
    assert site.keys() == {"patients", "diagnoses", "readings", "prescriptions"}
    assert {"I48", "I480", "I63", "K92.2"} < set(site["diagnoses"]["code"])
    assert site["diagnoses"]["date"].dtype == pl.Date
    assert set(site["readings"]["patient_id"]) <= set(site["patients"]["patient_id"])
    assert site["patients"]["patient_id"].is_unique().all()


def test_a_variables_result_gives_sites_types_and_levels_and_warns(tmp_path):
    real = split(rdata("survival", "flchain"))
    with trefed.simulate(real) as fed:
        listing = fed.run({"analyses": {"columns": {"method": "variables"}}})
    assert not listing.dummy
    sites = trefed.dummy_sites(one("kappa ~ SEX + mgus"), variables=listing)
    assert sites.keys() == real.keys()
    frame = pl.concat(sites.values())
    assert (set(frame["SEX"]), set(frame["mgus"])) == ({"F", "M"}, {0, 1})
    assert "Neoplasms" in frame["chapter"]

    listing.save(tmp_path / "look")
    (tmp_path / "study.toml").write_text('[analyses.a]\nmethod = "glm"\nformula = "kapa ~ sex"')
    command = ["dummy", "study.toml", "--variables", "look/results.json"]
    done = subprocess.run(
        [sys.executable, "-m", "trefed", *command], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("Warning")) == (0, 1)
    assert "'kapa'" in done.stderr


def test_every_file_of_the_results_is_marked(tmp_path):
    trees = {"method": "boosted_trees", "formula": "y ~ x", "n_estimators": 1}
    study = {"analyses": SIMPLE["analyses"] | {"trees": trees}, "report": {"figures": ["svg"]}}
    with trefed.simulate(trefed.dummy_sites(study)) as fed:
        results = fed.run(study)
    results.save(tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["dummy"] is True
    assert "Dummy data" in str(trefed.load(tmp_path / "results.json")["main"])
    files = [path for path in tmp_path.rglob("[!.]*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".html", ".csv", ".svg", ".docx"}
    for path in files:
        content = path.read_bytes()
        if path.suffix == ".docx":
            content = zipfile.ZipFile(io.BytesIO(content)).read("word/header1.xml")
        assert b"dummy" in content.lower() or ".dummy." in path.name, path.name


def test_one_dummy_site_marks_a_blurred_result_too():
    sites = trefed.dummy_sites(SIMPLE)
    sites = {k: v if k == "site3" else v.drop("trefed_dummy") for k, v in sites.items()}
    with trefed.simulate(sites) as fed:
        fed.glm("x ~ z")
        top = max(frame["x"].max() for frame in sites.values())
        result = fed.glm("x ~ z", where=f"x < {top}")
    assert (result.blurred, result.dummy) == (True, True)


def test_only_earlier_dummy_data_is_replaced(tmp_path):
    sites = trefed.dummy_sites(SIMPLE, rows=100)
    write_sites({"earlier": {"people": sites["site1"], "events": sites["site2"]}}, tmp_path)
    assert write_sites(sites, tmp_path) == sorted(tmp_path.iterdir())
    (tmp_path / "site1.csv").write_text("x,y\n1,2\n")
    with pytest.raises(StudyError, match="not dummy data"):
        write_sites(sites, tmp_path)
    assert len(list(tmp_path.iterdir())) == 3
    with pytest.raises(StudyError, match="name of a file"):
        write_sites({"../up": sites["site1"]}, tmp_path / "other")


@pytest.mark.parametrize(
    ("study", "options", "words"),
    [
        (one("y ~ log(x)", variables={"x": {"levels": ["a", "b"]}}), {}, "holds text"),
        (one("y ~ log(x)", variables={"x": {"bounds": [-9, -1]}}), {}, "few rows have"),
        (one("y ~ x", derive={"x": {"from": "t", "take": "any"}}), {}, "name the dataset"),
        (SIMPLE, {"rows": 5}, "rows must be"),
        (SIMPLE, {"seed": -1}, "seed"),
    ],
)
def test_what_cannot_be_made_is_a_clear_error(study, options, words):
    with pytest.raises(StudyError, match=words):
        trefed.dummy_sites(study, **options)
