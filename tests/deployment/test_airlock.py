"""Studies whose every message is a file, and all that can befall a file on its way."""

import random
import time
from contextlib import closing
from dataclasses import replace
from pkgutil import iter_modules, resolve_name

import numpy as np
import polars as pl
import pytest
from deployment.carrier import Carried, decide_all, move, words
from deployment.eavesdropper import Eavesdropper, stored
from governance.test_study_order import CURVE, LATE
from governance.test_study_order import MODEL as LATER_MODEL
from probing import deal, glm, least_squares, people

import trefed
from trefed import analyses
from trefed.analyses import parse_study
from trefed.errors import FederationError
from trefed.mods.turn import TurnMod
from trefed.options.exchanges import for_airlock
from trefed.privacy.policy import Policy
from trefed.report.plan import statement
from trefed.report.transfers import expected_transfers
from trefed.runtime.airlock.hosted_run import HostedRun
from trefed.runtime.airlock.parcel import ParcelError
from trefed.runtime.airlock.run_folder import RunFolder
from trefed.runtime.airlock.site_end import SiteEnd, files_at, site_trays
from trefed.runtime.host import Host
from trefed.runtime.keys import Key
from trefed.runtime.site_file import SiteFile

PEOPLE = people()
SITES = deal(PEOPLE)
MODEL = glm("income ~ age + bmi")
POOLED = pytest.approx(least_squares(PEOPLE, "income", "age", "bmi"), rel=1e-9)
DAY = 24 * 3600


@pytest.fixture
def carried(tmp_path):
    federation = Carried(tmp_path, SITES)
    federation.submit(main=MODEL)
    return federation


@pytest.fixture
def wait(monkeypatch):
    """Put every party's clock on by some days."""

    def wait(days):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + days * DAY)

    return wait


def is_pooled(results):
    return list(results["main"].params) == POOLED and results["main"].n == PEOPLE.height


def test_a_paper_on_100_000_rows_takes_seven_transfers_with_review_and_sign_off(tmp_path):
    rng, n = np.random.default_rng(1), 100_000
    age, bmi, treated = (
        rng.normal(60, 12, n).round(),
        rng.lognormal(3.3, 0.17, n),
        rng.random(n) < 0.4,
    )
    risk = 0.04 * (age - 60) + 0.03 * (bmi - 27) - 0.3 * treated
    event, censored = rng.exponential(20 / np.exp(risk)), rng.uniform(1, 10, n)
    frame = pl.DataFrame(
        {
            "age": age,
            "bmi": bmi,
            "treated": treated * 1,
            "smoking": rng.choice(["never", "former", "current"], n, p=[0.5, 0.3, 0.2]),
            "ill": (rng.logistic(size=n) < risk - 1.5) * 1,
            "years": np.minimum(event, censored),
            "died": (event < censored) * 1,
        }
    )
    sites = {"big": frame[:70_000], "middling": frame[70_000:99_950], "tiny": frame[99_950:]}
    carried, terms = (
        Carried(tmp_path, sites, review="semi-automated", sign_off=True),
        "treated + age + bmi + smoking",
    )
    carried.submit(
        table={"method": "describe", "columns": ["age", "bmi", "smoking"], "by": "treated"},
        logistic=glm(f"ill ~ {terms}", family="binomial"),
        cox={"method": "cox", "formula": f"Surv(years, died) ~ {terms}"},
    )
    results = carried.finish()
    assert results.ok
    assert set(carried.transfers.values()) == {results.exchanges}
    assert results.exchanges <= 7
    spread = results["table"].columns["bmi"].groups["1"]
    quartiles = np.quantile(bmi[treated], [0.25, 0.5, 0.75])
    assert [spread.q1, spread.median, spread.q3] == pytest.approx(quartiles, rel=1e-15)


def test_a_checker_who_approves_every_reply_adds_no_transfer(tmp_path):
    # A site this small waits for the others' counts, which must outlast their reviews.
    sites = {"s0": PEOPLE[:300], "s1": PEOPLE[300:595], "s2": PEOPLE[595:]}
    both = {"main": MODEL, "again": glm("income ~ age")}
    carried = Carried(tmp_path, sites, review="manual")
    carried.submit(**both)
    carried.carry_in("s0")
    for _ in range(2):
        assert "waits for the output checker" in words(carried.site("s0"))
    assert "waits for the output checker" in words(files_at(SiteFile(carried.sites["s0"])))
    assert not carried.carry_out("s0")
    results = carried.finish()
    assert is_pooled(results)
    with trefed.simulate(sites) as unreviewed:
        assert set(carried.transfers.values()) == {unreviewed.run({"analyses": both}).exchanges}


def test_a_rejection_leaves_in_the_same_round(tmp_path):
    carried = Carried(tmp_path, SITES, review="semi-automated")
    carried.submit(main=MODEL)
    carried.carry_in("s0")
    carried.site("s0")
    assert decide_all(carried.sites["s0"], approved=False) == ["study"]
    results = carried.finish()
    assert results.analyses["main"].error == "site s0: its output checker rejected the study"
    assert results.exchanges == 1


def test_every_party_may_stop_for_months_between_rounds(carried, wait):
    for days in (80, 170, 170):
        wait(days)
        assert f"put out {days} days ago" in carried.status()
        assert not any(notice.is_fault for notice in carried.round())
    assert is_pooled(carried.finish())


def test_a_run_that_is_idle_for_longer_is_erased_and_a_late_file_says_so(carried, wait):
    carried.round()
    carried.carry_in("s0")
    wait(181)
    assert "is erased after 181 idle days" in words(carried.host())
    assert not list(carried.folders.host.glob("airlock-runs/*/*"))
    assert "the site has forgotten run" in words(carried.site("s0"))
    carried.carry_out("s0")
    assert "has no such run, or has forgotten it" in words(carried.host())


def test_an_expired_study_costs_no_transfer_to_a_site(carried, wait):
    carried.own.submit(carried.researcher.sign(parse_study({"analyses": {"main": MODEL}})))
    wait(91)
    move(carried.own.trays.outgoing.iterdir(), carried.host_in)
    assert "its signature has expired; submit the study again" in words(carried.host())


def test_status_names_the_file_that_is_awaited(carried):
    carried.round(["s0", "s2"])
    name, status = carried.ticket.name, carried.status()
    assert f"s1: awaiting its file {name}-round-1-from-site-s1.trefed.txt" in status
    assert "s0" not in status
    with pytest.raises(FederationError, match=f"awaits the host's file {name}-results"):
        carried.own.results(carried.ticket)


def test_lost_files_are_written_again(carried):
    carried.round()
    (request,) = carried.carry_in("s0")
    request.unlink()
    carried.carry_in("s1")
    carried.site("s1")
    (reply,) = carried.carry_out("s1")
    reply.unlink()
    carried.round(["s2"])
    with carried.host_end() as end:
        assert len(end.again(carried.ticket.name)) == 2
    with closing(SiteEnd(SiteFile(carried.sites["s1"]))) as end:
        end.again(carried.ticket.name)
    carried.carry_out("s1")
    carried.round(["s0"])
    assert "round 3" in carried.status()
    while not (lost := list(carried.host_out.glob("*-results-*"))):
        carried.round()
    lost[0].unlink()
    with carried.host_end() as end:
        end.again(carried.ticket.name)
    assert is_pooled(carried.results())


def test_repeated_and_late_files_are_named_and_change_nothing(carried):
    (request,) = carried.carry_in("s0")
    asked = request.read_bytes()
    carried.site("s0")
    (reply,) = carried.carry_out("s0")
    answered = reply.read_bytes()
    carried.host()

    request.write_bytes(asked)
    assert "was answered before" in words(carried.site("s0"))
    carried.carry_out("s0")
    assert "was taken before" in words(carried.host())

    carried.round()
    carried.round()
    request.write_bytes(asked)
    assert "came late, and is deleted: this site has since answered round 2" in words(
        carried.site("s0")
    )
    assert not carried.carry_out("s0")
    reply.write_bytes(answered)
    assert "the run has gone on to round 3" in words(carried.host())

    assert is_pooled(carried.finish())
    reply.write_bytes(answered)
    assert "the run has ended" in words(carried.host())


def test_files_for_someone_else_are_left_alone_with_word_of_where_they_belong(carried, tmp_path):
    (tmp_path / "other").mkdir()
    other = Carried(tmp_path / "other", SITES)
    other.submit(main=MODEL)
    tray = carried.sites["s0"].with_name("in")
    (foreign,) = move(other.host_out.glob("*-s0.*"), tray)
    (misplaced,) = move(carried.host_out.glob("*-s1.*"), tray)
    (tray / "notes.docx").write_bytes(b"PK\3\4")
    told = {notice.text.partition(":")[0]: notice for notice in carried.site("s0")}
    assert all(notice.is_fault for notice in told.values())
    assert "from another project" in told[foreign.name].text
    assert "it is for site s1, and not for site s0. Carry it there" in told[misplaced.name].text
    assert "not a trefed file" in told["notes.docx"].text
    assert not carried.carry_out("s0")

    (returned,) = move([misplaced], carried.host_in)
    assert "it was written here, for site s1" in words(carried.host())
    move([returned], carried.host_out)
    assert is_pooled(carried.finish())


def _damaged(file, rng):
    place, size = rng.randrange(len(file)), rng.choice([1, 2, 77, 500])
    before, after = file[:place], file[place + size :]
    return rng.choice(
        [
            before,
            file[place:],
            before + after,
            before + rng.randbytes(size) + after,
            before + bytes([file[place] ^ 1 << rng.randrange(8)]) + file[place + 1 :],
            file[: place + size] + file[place:],
            before + bytes(len(file) - place),
            file + file,
        ]
    )


def test_no_damage_to_a_file_is_taken_for_other_contents(carried):
    carried.round()
    (request,) = carried.carry_in("s0")
    whole, rng = request.read_bytes(), random.Random(0)
    wrapper, refused = site_trays(SiteFile(carried.sites["s0"])).wrapper, []
    for _ in range(2000):
        try:
            opened = wrapper.unwrap(file := _damaged(whole, rng))
        except ParcelError as error:
            refused.append(str(error))
        else:
            assert opened == wrapper.unwrap(whole)
            assert b"".join(file.split()) == b"".join(whole.split())
    assert len(refused) > 1900
    assert all("Carry it again" in why or "not a trefed file" in why for why in refused)
    assert wrapper.unwrap(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n")) == wrapper.unwrap(whole)
    with pytest.raises(ParcelError, match="its statement is not the one that its sender wrote"):
        wrapper.unwrap(whole.replace(b"No code", b"Some code"))
    with pytest.raises(ParcelError, match="cut short"):
        wrapper.unwrap(whole[:-40])


@pytest.mark.parametrize("seed", range(2))
def test_a_careless_carrier_never_causes_a_wrong_sum(carried, seed):
    """Every file ever written may turn up anywhere, at any time, whole or not."""
    rng, seen = random.Random(seed), []
    places = {site: path.parent for site, path in carried.sites.items()}
    places["host"] = carried.folders.host
    for number in range(12):
        seen += [file.read_bytes() for place in places.values() for file in place.glob("out/*")]
        for name, place in places.items():
            (place / "in").mkdir(exist_ok=True)
            for k, file in enumerate(rng.choices(seen, k=3)):
                file = _damaged(file, rng) if rng.random() < 0.3 else file
                (place / "in" / f"{number}-{k}").write_bytes(file)
            carried.host() if name == "host" else carried.site(name)
            for stray in place.glob("in/*"):
                stray.unlink()
    assert is_pooled(carried.finish())


def test_a_refusal_halts_a_run_which_goes_on_once_it_is_mended(carried):
    carried.round()
    data = next(carried.folders.project.parent.glob("data0*"))
    SITES["s0"].head(150).write_parquet(data)
    assert "has halted: site s0: its data changed" in words(carried.round())
    assert "its data changed" in carried.results().analyses["main"].error
    assert "--again" in carried.status()
    SITES["s0"].write_parquet(data)
    with carried.host_end() as end:
        end.again(carried.ticket.name)
    assert is_pooled(carried.finish())


def test_a_researcher_can_stop_a_run(carried):
    carried.round()
    carried.own.stop(carried.ticket)
    move(carried.own.trays.outgoing.iterdir(), carried.host_in)
    carried.host()
    assert carried.results().analyses["main"].error == "the run was stopped"
    assert not list(carried.host_out.iterdir())


def test_the_host_can_be_rid_of_a_run_that_cannot_go_on(carried):
    next(carried.folders.host.glob("airlock-runs/*/study")).write_bytes(b"damaged")
    assert "cannot go on" in words(carried.host())
    with carried.host_end() as end:
        end.stop(carried.ticket.name)
    assert "It is erased" in words(carried.host())
    assert not carried.host()


def test_no_total_is_in_the_folders_for_any_key_but_the_hosts(carried):
    recorded, host = [], carried.folders.host
    while not any(carried.host_out.glob("*-results-*")):
        recorded += stored(carried.host_out)
        for site in SITES:
            carried.carry_in(site)
            carried.site(site)
            carried.carry_out(site)
            recorded += stored(carried.host_in)
            carried.host()
            recorded += stored(host / "airlock-runs")
    recorded += [file.replace(b"\n", b"") for file in recorded + stored(carried.host_out)]

    def listen(key):
        return Eavesdropper(recorded, carried.researcher.project, [Key.load(key)])

    total, foreign = PEOPLE["age"].sum(), host / "other.key"
    Key.create(foreign)
    assert listen(host / "host.key").has_seen(total)
    assert not listen(carried.sites["s0"].with_name("site.key")).totals().size
    outsider = listen(foreign)
    assert outsider.envelopes
    assert not outsider.replies
    assert not outsider.has_seen(total)
    assert not outsider.has_read("income")


def test_plan_gives_the_transfers_that_a_study_then_takes():
    tables = {"fit": glm("ill ~ age + sex", family="binomial")}
    tables["effect"] = {"method": "margins", "of": "fit", "variable": "sex"}
    for chosen in (["fit"], ["fit", "effect"]):
        study = for_airlock(parse_study({"analyses": {name: tables[name] for name in chosen}}))
        fewest, most = expected_transfers(study, Policy())
        with trefed.simulate(SITES) as federation:
            assert fewest <= federation.run(study).exchanges <= most <= 3 * fewest
        signed_off = expected_transfers(study, Policy(sign_off=True))
        assert signed_off == (fewest + len(chosen), most + len(chosen))
        assert f"**{fewest} to {most} transfers each way**" in statement(study, Policy())


@pytest.mark.parametrize("method", [module.name for module in iter_modules(analyses.__path__)])
def test_every_method_states_its_usual_rounds(method):
    found = analyses.find_analysis(method)
    forms = [found.client] + ([found.private[0]] if found.private else [])
    defaults = found.options.model_construct(columns=["x"], formula="y ~ x")
    for client in (resolve_name(form) if isinstance(form, str) else form for form in forms):
        fewest, most = client.disclosure.usual_rounds(defaults)
        assert 0 <= fewest <= most


def test_two_runs_share_the_folders(carried):
    first = carried.ticket
    carried.round()
    carried.submit(main=MODEL)
    for _ in range(6):
        carried.round()
    assert is_pooled(carried.results())
    assert is_pooled(carried.own.results(first))


def test_a_lead_tre_carries_nothing_to_itself_and_keeps_no_reply_at_the_end(tmp_path):
    carried = Carried(tmp_path, SITES, lead="s0", review="semi-automated")
    carried.submit(main=MODEL)
    carried.round()
    assert "s0: waiting for review" in carried.status()
    assert decide_all(carried.folders.sites["s0"]) == ["study"]
    assert is_pooled(carried.finish())
    kept = {path.name for path in carried.folders.host.glob("airlock-runs/*/*")}
    assert kept == {"study", "standing", "lock", "results-2.sealed"}
    assert not [*carried.host_in.iterdir(), *carried.host_out.iterdir()]


def test_the_engine_rehearses_one_study_after_another():
    with trefed.simulate(SITES, engine="airlock") as federation:
        assert list(federation.glm("income ~ age + bmi").params) == POOLED
        median = federation.quantiles(columns=["bmi"], probabilities=[0.5]).quantiles["bmi"]["0.5"]
    assert median == pytest.approx(PEOPLE["bmi"].median(), rel=1e-15)


def test_a_halted_run_releases_nothing_that_it_may_yet_overrule(tmp_path):
    """The curve is measured last, and stays exact at the model's cost."""
    sites = deal(LATE)
    carried = Carried(tmp_path, sites)
    carried.submit(curve=CURVE, model=LATER_MODEL)
    data, halted = next(tmp_path.glob("data0*")), []
    while True:
        carried.round()
        if final := carried.results():
            break
        sites["s0"].head(150).write_parquet(data)
        carried.round()
        halted.append(carried.results().analyses["model"])
        sites["s0"].write_parquet(data)
        for kept in carried.researcher.tickets.glob("*.results"):
            kept.unlink()
        with carried.host_end() as end:
            end.again(carried.ticket.name)
    assert (final["curve"].blurred, final["model"].blurred) == (False, True)
    assert halted
    assert all(model.status == "failed" or model.blurred for model in halted)


def test_a_call_to_stop_that_comes_with_its_study_is_obeyed(tmp_path):
    carried = Carried(tmp_path, SITES)
    carried.ticket = carried.researcher.sign(parse_study({"analyses": {"main": MODEL}}))
    carried.own.submit(carried.ticket)
    carried.own.stop(carried.ticket)
    move(carried.own.trays.outgoing.iterdir(), carried.host_in)
    assert not any(notice.is_fault for notice in carried.host())
    assert carried.results().analyses["main"].error == "the run was stopped"
    assert not list(carried.host_out.iterdir())


@pytest.mark.parametrize("run", ["../moved", "*", "ab" * 16])
def test_a_file_cannot_choose_a_path_or_pass_for_another_runs(carried, run):
    (request,) = carried.carry_in("s0")
    whole = site_trays(SiteFile(carried.sites["s0"])).wrapper.unwrap(request.read_bytes())
    with carried.host_end() as end:
        request.write_bytes(end.trays.wrapper.wrap(replace(whole, run=run), []))
    (notice,) = carried.site("s0")
    assert notice.is_fault
    assert not list(request.parents[1].rglob("*-from-site-*"))


def test_a_reply_to_an_earlier_round_is_not_kept_in_place_of_the_true_one(carried):
    carried.carry_in("s0")
    carried.site("s0")
    (reply,) = carried.carry_out("s0")
    with carried.host_end() as end:
        earlier = end.trays.wrapper.unwrap(reply.read_bytes()).content
        carried.round(["s1", "s2"])
        (folder,) = map(RunFolder, carried.folders.host.glob("airlock-runs/*/"))
        host = Host.load(carried.folders.host / "project.toml")
        with closing(HostedRun(host, folder, end.trays)) as run:
            with pytest.raises(FederationError, match="is not its answer"):
                run.keep("s0", earlier)
            assert "s0" in run.awaited


def test_a_lead_that_refused_is_asked_again_at_once(tmp_path):
    carried = Carried(tmp_path, SITES, lead="s0")
    carried.submit(main=MODEL)
    data = next(tmp_path.glob("data0*"))
    SITES["s0"].head(150).write_parquet(data)
    assert "has halted: site s0" in words(carried.round())
    assert "its data changed" in carried.results().analyses["main"].error
    SITES["s0"].write_parquet(data)
    carried.round()
    with carried.host_end() as end:
        assert "round-3-to-site-s1" in words(end.again(carried.ticket.name))
    assert is_pooled(carried.finish())


def test_an_approved_reply_outlasts_a_failure_to_store_it(tmp_path, monkeypatch):
    carried = Carried(tmp_path, SITES, review="manual")
    carried.submit(main=MODEL)
    carried.round()
    carried.carry_in("s0")
    with closing(SiteEnd(SiteFile(carried.sites["s0"]))) as end:
        end.work()
        assert decide_all(carried.sites["s0"]) == ["reply"]
        commit = TurnMod._commit

        def fail_to_commit(*given):
            commit(*given)
            raise OSError("the disk is full")

        with monkeypatch.context() as patch:
            patch.setattr(TurnMod, "_commit", fail_to_commit)
            assert "could not answer" in words(end.work())
        end.work()
    assert is_pooled(carried.finish())


def test_dummy_data_is_marked_though_the_study_waited_for_review(tmp_path):
    sites = trefed.dummy_sites(parse_study({"analyses": {"main": glm("income ~ age")}}))
    carried = Carried(tmp_path, sites, review="semi-automated")
    carried.submit(main=glm("income ~ age"))
    assert carried.finish()["main"].dummy
