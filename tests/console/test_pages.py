"""The console's guards and pages, with no browser."""

import asyncio
import csv
import io
import re
import shutil

import httpx
import pytest
from checked_sites import PASSWORD, command
from manual.test_every_method import CALLS
from probing import glm
from support import rdata

from trefed.console import sessions
from trefed.console.app import make_app
from trefed.errors import StudyError
from trefed.report.sign_off import figures_of
from trefed.runtime.review_settings import ReviewSettings

MODEL = glm("income ~ age")
SEMI = {"review": "semi-automated"}
LARGE_MODELS = ("boosted_trees", "random_forest", "neural_network")
HERE = "http://127.0.0.1:8400"


class Visitor:
    """Calls the console in this process, as a browser on one of its own pages would."""

    def __init__(self, made, **headers):
        self.app, self.headers, self.cookies = make_app(made.checking()), headers, httpx.Cookies()

    def send(self, method, path, form=None, **headers):
        async def once():
            transport, every = httpx.ASGITransport(self.app), self.headers | headers
            async with httpx.AsyncClient(transport=transport, cookies=self.cookies) as client:
                sent = {name.replace("_", "-"): v for name, v in every.items() if v is not None}
                return await client.request(method, HERE + path, data=form, headers=sent)

        response = asyncio.run(once())
        self.cookies.update(response.cookies)
        return response

    def get(self, path, **headers):
        return self.send("GET", path, **headers)

    def post(self, path, form, origin=HERE):
        return self.send("POST", path, form, origin=origin)

    def sign_in(self, name="ana", password=PASSWORD, **form):
        return self.post("/sign-in", {"name": name, "password": password, **form})

    def form_of(self, path, **filled):
        return (
            dict(re.findall(r'"hidden" name="(\w+)" value="([^"]*)"', self.get(path).text)) | filled
        )

    def decide(self, number, choice, why="as agreed", **more):
        path = f"/items/{number}"
        return self.post(path, self.form_of(path, choice=choice, why=why, **more))


@pytest.fixture
def made(sites):
    made = sites(**SEMI)
    made.add_checkers("ana", "ben")
    made.rounds = made.start(main=MODEL)
    return made


@pytest.fixture
def ana(made):
    visitor = Visitor(made)
    assert visitor.sign_in().status_code == 303
    return visitor


def test_no_page_shows_anything_before_signing_in(made):
    stranger, run = Visitor(made), made.waiting()[1].run
    for path in ("/", "/items/1", "/items/1/figures/0", "/history", "/history.csv", "/standing"):
        for response in (stranger.get(path), stranger.get(f"/history/{run}")):
            assert (response.status_code, "analyst" in response.text) == (403, False)
    assert stranger.post("/items/1", {"choice": "approve", "why": "x"}).status_code == 403
    signed_in = stranger.sign_in(then="//elsewhere.test/")
    assert signed_in.headers["location"] == "/"
    assert {"httponly", "samesite=lax"} <= set(signed_in.headers["set-cookie"].lower().split("; "))


def test_wrong_passwords_are_rationed(made):
    visitor = Visitor(made)
    for _ in range(5):
        assert "do not match" in visitor.sign_in(password="wrong").text
    assert "too many wrong tries" in visitor.sign_in().text
    assert visitor.sign_in("ben").status_code == 303


@pytest.mark.parametrize("ending", ["sign out", "removed", "new password", "idle"])
def test_a_session_ends(made, ana, ending, monkeypatch):
    cookies = httpx.Cookies(ana.cookies)
    assert ana.get("/").status_code == 200
    if ending == "sign out":
        ana.post("/sign-out", ana.form_of("/"))
    elif ending == "removed":
        command("checkers", "remove", "ana", made.path)
    elif ending == "new password":
        made.add_checkers("ana")
    else:
        monkeypatch.setattr(sessions, "_IDLE", -1)
    ana.cookies = cookies
    assert ana.get("/").status_code == 403


def test_another_site_can_neither_send_a_form_nor_borrow_its_name(made, ana):
    form = ana.form_of("/items/1", choice="approve", why="x")
    for origin in ("http://elsewhere.test", "http://127.0.0.1:9", "null", None):
        assert ana.post("/items/1", form, origin).status_code == 403
    for token in ("", "guess", "é"):
        assert ana.post("/items/1", form | {"token": token}).status_code == 403
    for host in ("elsewhere.test:8400", "127.0.0.1.elsewhere.test", "a@127.0.0.1", "[", ""):
        assert ana.get("/", host=host).status_code == 421
    assert list(made.waiting()) == [1]
    for response in (ana.get("/"), ana.get("/absent"), ana.get("/", host="elsewhere.test")):
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
    assert ana.post("/items/1", form).status_code == 303


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"why": " "}, "needs a reason"),
        ({"why": "x" * 2001}, "at most 2,000"),
        ({"why": "x" * 40_000}, "too long"),
        ({"choice": ""}, "Choose what is to happen"),
        ({"choice": "exact"}, "allows only"),
        ({"choice": "standing", "days": "²"}, "from 1 to 366 days"),
        ({"seen": "00"}, "not the item that you read"),
    ],
)
def test_a_bad_form_decides_nothing(made, ana, changes, words):
    form = ana.form_of("/items/1", choice="approve", why="x")
    assert words in ana.post("/items/1", form | changes).text
    assert list(made.waiting()) == [1]


def test_odd_addresses_get_an_answer(ana):
    for path in ("/items/0", f"/items/{10**30}", "/items/1/figures/0", "/history/x", "/x/y"):
        assert ana.get(path).status_code == 404
    for query in ("page=-1", "page=999", f"page={10**30}", "page=%FF", "search=%00%27"):
        assert ana.get(f"/?{query}").status_code == ana.get(f"/history?{query}").status_code == 200


def test_the_console_needs_neither_the_key_nor_the_store(sites):
    made = sites(**SEMI, more='[review]\ndesk = "desk"')
    made.add_checkers("ana")
    rounds, apart = made.start(main=MODEL), made.path.parents[1] / "apart"
    apart.mkdir()
    for name in ("site.toml", "checkers.toml"):
        shutil.copy(made.path.with_name(name), apart)
    (apart / "desk").symlink_to(made.path.with_name("desk"))
    made.paths = [apart / "site.toml"]
    visitor = Visitor(made)
    visitor.sign_in()
    assert visitor.decide(1, "approve").status_code == 303
    assert rounds.until_held().outcome().status == "ok"
    assert sorted(path.name for path in apart.iterdir()) == ["checkers.toml", "desk", "site.toml"]


def test_a_desk_in_a_folder_of_a_group_is_open_to_that_group(sites, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o2770)
    sites(**SEMI, more='[review]\ndesk = "../../shared"').start(main=MODEL)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "shared").iterdir()} == {0o660}


def test_a_proxy_names_checkers_only_with_its_secret(sites):
    made = sites(**SEMI, min_checkers=2, more='[review]\nurl = "https://review.tre.test"')
    name, _, secret = command("checkers", "proxy", "X-User", made.path).strip().partition(": ")
    assert secret not in made.path.with_name("checkers.toml").read_text()
    rounds = made.start(main=MODEL)
    for headers in ({"X_User": "ana"}, {name: secret}, {"X_User": "ana", name: "guess"}):
        assert Visitor(made, **headers).get("/").status_code == 403
    for who in ("ana", "ANA", "ben"):
        assert rounds.step().statuses()[0] == "review"
        visitor = Visitor(made, X_User=who, host="review.tre.test", **{name: secret})
        form = visitor.form_of("/items/1", choice="approve", why="agreed")
        assert visitor.post("/items/1", form, "https://review.tre.test").status_code == 303
    assert rounds.until_held().outcome().status == "ok"


@pytest.mark.parametrize(
    "settings", [{"host": "0.0.0.0"}, {"url": "https://tre.test/review"}, {"certificate": "a.crt"}]
)
def test_unsafe_settings_are_refused(settings):
    with pytest.raises(StudyError):
        ReviewSettings.checked(settings, "site.toml")


def test_every_methods_result_can_be_read_and_blurred_at_sign_off(sites):
    made = sites(rdata("survival", "rotterdam"), sign_off=True)
    made.add_checkers("ana")
    ana, items = Visitor(made), {}
    ana.sign_in()
    analyses = {
        "model": glm("dtime ~ age"),
        "treated": glm("hormon ~ age", family="binomial"),
        "filled": glm("dtime ~ age + size", imputed="impute"),
    }
    for method, (first, options) in CALLS.items():
        key = "formula" if first and isinstance(first[0], str) else "columns"
        analyses[method] = {
            "method": method,
            **options,
            **dict.fromkeys([key][: len(first)], *first),
        }
    rounds = made.start({"derive": {"ps": "predict(treated)"}}, **analyses)
    while rounds.strategy.running:
        for number, item in made.waiting().items():
            items[item.analysis] = item
            choice = "blurred" if "blurred" in item.choices else "approve"
            assert ana.decide(number, choice).status_code == 303
        rounds.until_held()
    for name in analyses:
        result, item = rounds.outcome(name), items[name]
        assert result.status == "ok", result.error
        drawn = {figure.kind for figure in figures_of(item.finished)}
        assert {figure.kind for figure in result.figures()} <= drawn
        assert result.blurred or "blurred" not in item.choices
        assert bool(item.own and item.own.recall) == (name in LARGE_MODELS)
    assert ana.get(f"/history/{item.run}").status_code == 200


def test_the_history_says_what_left_on_whose_word_and_what_it_cost(sites):
    made = sites(**SEMI, budget={"epsilon": 5})
    made.add_checkers("ana")
    ana, setting = Visitor(made), {"variables": {"age": {"bounds": [40, 90]}}}
    ana.sign_in()
    private = {"method": "describe", "columns": ["age"], "privacy": {"epsilon": 2}}
    analyses = {"=cmd|' /C calc'!A0": glm("income ~ sex"), "noisy": private, "bad": glm("ill ~ x")}
    rounds = made.start(setting, **analyses)
    ana.decide(1, "standing", "@SUM(1)", days="30")
    rounds.until_held()
    made.start(main=glm("income ~ age"))
    rounds = made.start(main=glm("bmi ~ age"))
    ana.decide(2, "reject")
    rounds.until_held()

    assert "ε = 2</b> of 5" in ana.get("/history").text
    lines = list(csv.DictReader(io.StringIO(ana.get("/history.csv").content.decode("utf-8-sig"))))
    assert not [cell for line in lines for cell in line.values() if cell.startswith(tuple("=+-@"))]
    assert [(line["analysis"], line["outcome"], line["on whose word"]) for line in lines] == [
        ("main", "rejected", "ana"),
        ("main", "answered", "a standing approval, which ana gave with item 1"),
        ("'=cmd|' /C calc'!A0", "answered", "ana"),
        ("noisy", "answered", "ana"),
        ("bad", "refused", "ana"),
    ]
    assert [line["epsilon"] for line in lines] == ["", "", "", "2.0", ""]
    assert lines[2]["categories named"] == "sex: F, M"
    sent = [e for e in made.log() if e.get("analysis") == "noisy" and "sums" in e]
    assert (lines[3]["replies with sums"], lines[3]["last left (UTC)"]) == (
        str(len(sent)),
        sent[-1]["time"],
    )
    assert all(ana.get(f"/history/{line['run']}").status_code == 200 for line in lines)

    ana.post("/standing/1", ana.form_of("/standing", why="the project has ended"))
    assert "There are none" in ana.get("/standing").text
    assert made.start(main=glm("income ~ age")).outcome() is None


def test_a_choice_made_for_another_item_is_not_offered_ready_made(ana):
    form = ana.form_of("/items/1", choice="approve", why="the other one", seen="00")
    page = ana.post("/items/1", form).text
    assert " checked>" not in page
    assert "the other one" not in page


def test_a_study_says_which_of_its_analyses_a_rejection_would_not_stop(made, ana):
    ana.decide(1, "standing", days="30")
    made.start(known=MODEL, other=glm("income ~ bmi"))
    assert "approval covers <code>known</code>, which will go on" in ana.get("/items/2").text


def test_a_result_that_would_leave_exact_is_not_said_to_be_blurred(sites):
    made = sites(review="manual", differencing=False)
    made.add_checkers("ana")
    for where in ("id >= 0", "id != 6"):
        rounds = made.start(main=glm("income ~ age", where=where))
        while any(one.kind != "blurring" for one in made.waiting().values()):
            made.decide("--approve")
            rounds.until_held()
    ((number, item),) = made.waiting().items()
    assert item.choices == ["exact", "reject"]
    assert "Approving releases it exact." in command("review", made.path, number)
    (visitor := Visitor(made)).sign_in()
    assert "releases the exact figures" in visitor.get(f"/items/{number}").text
