"""From a checker's word to what the node does, at the command line."""

import hashlib
import logging
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import msgpack
import pytest
from checked_sites import PASSWORD, command
from deployment.rig import in_background, wait_until
from probing import Rounds, glm

from trefed.errors import TrefedError
from trefed.privacy.checkers import Checkers
from trefed.privacy.identity import Identity
from trefed.runtime.checking import is_alive
from trefed.site.run import RunRecord
from trefed.site.votes import Vote

MODEL = glm("income ~ age")
LOGISTIC = glm("ill ~ age", family="binomial")
SEMI = {"review": "semi-automated"}


def decisions(made):
    return [entry for entry in made.log() if "item" in entry]


def test_a_decision_needs_no_key_and_waits_for_no_node(sites):
    made = sites(**SEMI)
    rounds = made.start(main=MODEL)
    made.path.with_name("site.key").unlink()

    def check():
        assert "study" in command("review", made.path)
        assert "Relates `income` to `age`" in command("review", made.path, 1)
        assert made.decide("--approve") == "Item 1 is approved.\n"
        assert "intact" in command("audit", made.path, "--verify")

    with made.site.store.transaction():
        in_background(check).result(120)
    assert "has yet to take in: 1" in command("review", made.path)
    with pytest.raises(TrefedError, match="ana has already decided"):
        made.decide("--reject", by="ben", number=1)
    assert rounds.until_held().outcome().status == "ok"


def test_the_desk_holds_no_secret_and_no_figure_once_it_is_decided(sites):
    made = sites(**SEMI, differencing=False)
    rounds = made.start(main=glm("income ~ rare"))
    made.decide("--approve")
    rounds.until_held()
    ((_, item),) = made.waiting().items()
    (found,) = item.findings
    assert found.detail.endswith("3 over all the sites, and 3 of them at this site")

    def on_desk():
        return b"".join(path.read_bytes() for path in made.checking().desk.path.parent.iterdir())

    store = made.site.store
    record = RunRecord.unpack(store.get(item.run, "run"))
    for secret in (made.site.identity.seed, record.secret, record.keys.group):
        assert secret not in on_desk()
    assert found.detail.encode() in on_desk()
    made.decide("--reject")
    made.site.clerk.tend()
    assert found.detail.encode() not in on_desk()
    assert decisions(made)[-1]["summary"] == "ana rejected item 2 (reply): ana's reason"


def test_the_log_alone_proves_a_decision_after_its_signers_keys_have_changed(sites):
    made = sites(**SEMI)
    made.add_checkers("ana")
    made.start(main=MODEL)
    made.decide("--approve")
    made.site.clerk.tend()
    cards = made.site.identity.card, made.checking().checkers.accounts["ana"]
    made.add_checkers("ana")
    command("renew", "key", made.path)
    ((vote,),) = [entry["votes"] for entry in decisions(made)]
    assert [vote.pop("site_key"), vote.pop("key")] == [card.signing_key for card in cards]
    signatures = [bytes.fromhex(vote.pop(name)) for name in ("site_signature", "signature")]
    content = hashlib.sha256(msgpack.packb(["vote", vote | {"seen": bytes.fromhex(vote["seen"])}]))
    for card, signature in zip(cards, signatures, strict=True):
        assert card.signed(signature, content.digest())


def test_two_checkers_are_two_people_with_passwords(sites):
    made = sites(**SEMI, min_checkers=2)
    rounds = made.start(main=MODEL)
    with pytest.raises(TrefedError, match="only from checkers who have signed in"):
        made.decide("--approve")
    made.add_checkers("ana", "ben")
    for by, password in [("ben", "not ben's password"), ("ben", ""), ("carl", PASSWORD)]:
        with pytest.raises(TrefedError, match="name and password"):
            made.decide("--approve", by=by, password=password)
    for _ in range(2):
        assert "needs another checker's" in made.decide("--approve")
    assert rounds.step(2).statuses()[0] == "review"
    assert "Item 1 has ana's approval" in command("review", made.path)
    made.decide("--approve", by="ben")
    assert rounds.until_held().outcome().status == "ok"
    assert decisions(made)[-1]["by"] == "ana and ben"

    rounds = made.start(main=MODEL)
    made.decide("--approve")
    made.decide("--reject", by="ben")
    assert "rejected the study" in rounds.until_held().outcome().error


def test_writing_to_the_desk_decides_nothing(sites):
    made = sites(**SEMI, min_checkers=2)
    made.add_checkers("ana", "ben")
    first, second = made.start(main=MODEL), made.start(main=LOGISTIC)
    made.decide("--approve")
    made.decide("--approve", by="ben", number=2)
    desk = made.checking().desk
    ana, elsewhere = desk.votes().values()
    forged = [
        ana.model_copy(update={"by": "ben"}),
        ana.model_copy(update={"by": "ben"}).signed_with(Identity.generate()),
        ana.model_copy(update={"by": "carl", "signature": b""}),
        elsewhere.model_copy(update={"item": 1, "seen": ana.seen}),
    ]
    with closing(sqlite3.connect(desk.path)) as file, file:
        rows = [(1, packed) for packed in [*map(Vote.pack, forged), b"no vote"]]
        file.executemany("INSERT INTO votes (item, vote) VALUES (?, ?)", rows)
    assert first.step(2).statuses()[0] == second.step().statuses()[0] == "review"
    assert sum("set aside" in entry["summary"] for entry in made.log()) == len(forged)
    assert list(made.waiting()) == [1, 2]

    command("checkers", "remove", "ana", made.path)
    made.site.clerk.tend()
    assert "needs another" in made.decide("--approve", by="ben")


def test_accounts_keep_no_password(sites):
    made = sites()
    made.add_checkers("ana", "Ben O'Neil")
    path = made.path.with_name("checkers.toml")
    assert PASSWORD not in path.read_text()
    assert not path.stat().st_mode & 0o027
    ana, ben = Checkers.read(path).accounts.values()
    assert ana.signing_key != ben.signing_key
    seed = hashlib.scrypt(
        PASSWORD.encode(), salt=bytes.fromhex(ana.salt), n=1024, r=8, p=1, dklen=32
    )
    assert Identity(seed).card.signing_key == ana.signing_key
    assert command("checkers", "list", made.path) == "ana\nBen O'Neil\n"
    for words, typed, fault in [
        (["add", "carl"], "short", "at least 12"),
        (["add", "ANA"], PASSWORD, "already a checker"),
        (["add", "<b>"], PASSWORD, "not a usable name"),
        (["remove", "carl"], "", "no checker 'carl'"),
        (["proxy", "X-User"], "", "have accounts"),
    ]:
        with pytest.raises(TrefedError, match=fault):
            command("checkers", *words, made.path, typed=typed)
    command("checkers", "remove", "ana", made.path)
    with pytest.raises(TrefedError, match="add another"):
        command("checkers", "remove", "Ben O'Neil", made.path)


def test_the_rest_of_a_fit_is_approved_at_once_but_not_its_findings_nor_another_fit(sites):
    made = sites(review="manual", differencing=False)
    rounds = made.start(main=LOGISTIC, other=glm("income ~ rare"))
    made.decide("--approve")
    rounds.until_held()
    made.decide("--rest")
    while "main" in rounds.strategy.running:
        assert [item.analysis for item in made.waiting().values()] == ["other"]
        rounds.step()
    assert len(rounds.outcome().trace) > 2
    assert any("on ana's approval of the rest, with item 2" in e["summary"] for e in made.log())
    made.decide("--rest")
    rounds.until_held()
    ((_, item),) = made.waiting().items()
    assert [found.refused.code for found in item.findings] == ["small_cell"]


def test_a_standing_approval_covers_like_studies_until_it_is_withdrawn_or_runs_out(sites):
    made = sites(**SEMI)
    rounds = made.start(main=glm("income ~ age + sex"))
    made.decide("--standing=30")
    assert rounds.until_held().outcome().status == "ok"
    made.restart()
    assert made.start(main=MODEL).outcome().status == "ok"
    assert made.start(main=glm("income ~ bmi")).outcome() is None
    assert made.start(main={"method": "describe", "columns": ["age"]}).outcome() is None

    with pytest.MonkeyPatch.context() as later:
        clock = SimpleNamespace(time=lambda: time.time() + 31 * 86400)
        later.setattr("trefed.site.standing.time", clock)
        assert made.start(main=MODEL).outcome() is None
    assert made.start(main=MODEL).outcome().status == "ok"
    made.decide("--withdraw", by="ben", number=1)
    assert made.start(main=MODEL).outcome() is None
    assert any(e["summary"].startswith("ben withdrew") for e in decisions(made))


def test_two_checkers_who_differ_get_the_more_careful_choice(sites):
    made = sites(**SEMI, min_checkers=2)
    made.add_checkers("ana", "ben")
    for second, lasts in [("--approve", None), ("--standing=7", 7)]:
        rounds = made.start(main=MODEL)
        made.decide("--standing=365")
        made.decide(second, by="ben")
        assert rounds.until_held().outcome().status == "ok"
        granted = made.checking().overview.granted
        assert [round((one.until - one.since) / 86400) for one in granted] == [lasts] * bool(lasts)


def test_an_item_clears_itself_when_another_site_rejects(sites):
    made = sites(**SEMI, others=SEMI)
    rounds = made.start(main=MODEL, other=LOGISTIC)
    made.decide("--reject", position=1)
    assert rounds.until_held().outcome().error == "site s1: its output checker rejected the study"
    assert made.waiting(0) == made.waiting(2) == {}
    assert decisions(made)[-1]["summary"] == "item 1 (study) lapsed, because it has ended"


def test_silence_clears_nothing_until_the_site_forgets_the_run(sites):
    made = sites(**SEMI)
    rounds = made.start(main=MODEL)
    with closing(sqlite3.connect(made.checking().desk.path)) as file, file:
        file.execute("UPDATE items SET heard = heard - 40 * 86400")
    made.site.clerk.tend()
    assert "quiet since" in command("review", made.path)
    rounds.step()
    assert [is_alive(one) for one in made.checking().queue().waiting] == [True]

    made.site.store.keeps_runs_for = 0
    with made.site.store.transaction():
        made.site.store.forget_idle_runs()
    made.site.clerk.tend()
    assert made.waiting() == {}
    assert "its run has ended" in decisions(made)[-1]["summary"]


def test_a_waiting_item_is_logged_and_announced_once_with_no_word_of_the_study(sites, caplog):
    program = (
        "import os, sys; open('mail', 'a').write(sys.stdin.read() + os.environ['TREFED_ITEMS'])"
    )
    more = f'[review]\nnotify = [{sys.executable!r}, "-c", "{program}"]\nurl = "https://tre.test/"'
    made, log = sites(**SEMI, more=more), logging.getLogger("trefed.site.review")
    log.addHandler(caplog.handler)
    try:
        with caplog.at_level(logging.INFO, log.name):
            made.start(**{"$(touch ran)": MODEL}).step(3)
    finally:
        log.removeHandler(caplog.handler)
    assert set(caplog.messages) == {"item 1 (study, from analyst) waits for review"}
    mail = made.path.with_name("mail")
    expected = "Waiting for review at s0:\nItem 1: a study, from analyst\nhttps://tre.test\n1"
    assert wait_until(lambda: mail.exists() and mail.read_text()) == expected


@pytest.mark.parametrize("harm", ["removed", "damaged"])
def test_a_lost_desk_is_made_again_and_a_damaged_one_stops_no_other_study(sites, harm):
    given = [{"researcher": "analyst", "columns": ["income", "age"]}]
    made = sites(**SEMI, standing_approvals=given, more='[review]\nnotify = ["./absent"]')
    rounds, path = made.start(main=LOGISTIC), made.checking().desk.path
    shutil.rmtree(path.parent)
    if harm == "damaged":
        path.parent.mkdir()
        path.write_bytes(b"not a database" * 500)
        made.restart()
        assert made.start(main=MODEL).outcome().status == "ok"
        with pytest.raises(TrefedError, match=r"desk\.db is damaged"):
            command("review", made.path)
        path.unlink()
    made.site.clerk.tend()
    made.decide("--approve")
    rounds.grid = made.grid
    assert rounds.until_held().outcome().status == "ok"
    assert made.checking().desk.count_studies() == 1 + (harm == "damaged")


def test_an_item_that_the_first_release_stored_is_shown_and_then_lapses(sites):
    made = sites(**SEMI)
    Rounds(made.grid, main=MODEL).step()
    ((_, item),) = made.waiting().items()
    then = "kind run round researcher dataset analysis options study findings offers shown withheld"
    old = msgpack.packb(item.model_dump(include={*then.split(), "finished"}))
    before = made.log()
    shutil.rmtree(made.checking().desk.path.parent)
    with closing(sqlite3.connect(made.site.store.path)) as file, file:
        file.execute("UPDATE reviews SET item = ?", (old,))
        file.executescript("""
            DROP TABLE choices; DROP TABLE votes; DROP TABLE standing; DROP INDEX reviews_waiting;
            INSERT INTO ended SELECT DISTINCT run FROM runs; DELETE FROM runs;
        """)
    assert "ended" in command("review", made.path)
    assert "Relates `income` to `age`" in command("review", made.path, 1)
    made.restart()
    made.site.clerk.tend()
    assert made.waiting() == {}
    assert made.log()[:-1] == before
    assert [log.researcher for log in made.checking().desk.studies()] == ["analyst"]


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        (["--approve", "--reject"], "either"),
        (["--exact", "--blurred"], "either"),
        (["--exact"], "allows only: approve, standing, reject"),
        (["--standing=0"], "from 1 to 366 days"),
        (["--withdraw"], "no standing approval"),
        (["--approve", "--web"], "takes no item"),
    ],
)
def test_a_decision_that_makes_no_sense_is_refused(sites, flags, fault):
    made = sites(**SEMI)
    made.start(main=MODEL)
    with pytest.raises(TrefedError, match=fault):
        made.decide(*flags)
    assert list(made.waiting()) == [1]
