"""What the host and the sites take from each other, and what the host leaves on its disk."""

import base64
import os
import time
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import pytest
from deployment.carrier import Carried
from deployment.eavesdropper import Eavesdropper, stored
from deployment.rig import SITES, X, undisturbed, walk, write_sites
from probing import deal, glm, people

from benchmarks.walk import WalkStrategy
from trefed.analyses import strategies_for
from trefed.errors import FederationError, StudyError
from trefed.privacy.envelope import HOST, REPLY, REQUEST
from trefed.privacy.identity import Identity
from trefed.privacy.policy import Policy
from trefed.protocol import Reply
from trefed.runtime import server_app
from trefed.runtime.attempts import KEEP_ATTEMPTS_FOR, begin_attempt, tidy_attempts
from trefed.runtime.folders import write_federation
from trefed.runtime.host import Host
from trefed.runtime.journal import RunJournal, open_journal, tidy_journals
from trefed.runtime.keys import Key
from trefed.runtime.offline import answer
from trefed.runtime.project import HostCard, Project, ResearcherCard
from trefed.runtime.site_file import load_site
from trefed.runtime.stopping import STOP, obey_stop
from trefed.runtime.submission import RESULTS, STUDY
from trefed.runtime.submit import Remote, Researcher
from trefed.strategies.loop.study_run import StudyRun, log

pytestmark = pytest.mark.usefixtures("gated_method")


class Members:
    def __init__(self, root):
        self.folders = write_federation(root, write_sites(root), Policy(), lead="leeds")
        self.sites = {name: load_site(path) for name, path in self.folders.sites.items()}
        self.host = Host.load(self.folders.host / "project.toml")
        self.researcher = Researcher(self.folders.project)
        self.submission = self.researcher.sign(walk(2)).submission

    def run(self, post="the host's"):
        post, given = self.host.post if post == "the host's" else post, self.submission
        return StudyRun(walk(2), strategies_for(walk(2)), SITES, given.run, given.opening, post)

    def exchange(self, run):
        run.receive({name: answer(site, run.request()) for name, site in self.sites.items()})

    def refusal(self, request):
        letter = self.host.post.open(answer(self.sites["dundee"], request), REPLY)
        return Reply.unpack(letter.content).refused.code


@pytest.fixture
def members(tmp_path):
    return Members(tmp_path)


def test_a_request_sealed_afresh_gets_the_same_bytes_which_the_site_can_read_too(members):
    site, requests = members.sites["dundee"], [members.run().request() for _ in range(2)]
    assert requests[0] != requests[1]
    first = answer(site, requests[0])
    assert answer(load_site(members.folders.sites["dundee"]), requests[1]) == first
    assert site.post.open(first, REPLY) == members.host.post.open(first, REPLY)


def test_a_site_answers_only_its_host(members):
    plain, run = members.run(None).request(), members.submission.run
    assert members.refusal(plain) == "malformed"
    impostor = replace(members.host.post, identity=Identity.generate())
    for post in (impostor, members.sites["leeds"].post, members.researcher.post):
        assert members.refusal(members.run(post).request()) == "not_from_host"
    to = ["site dundee"]
    assert members.refusal(members.host.post.seal(REQUEST, run, 1, plain, to)) == "malformed"
    assert not members.sites["dundee"].store.open_runs()


def test_a_site_that_pins_another_host_is_named(members, tmp_path):
    site, other = members.sites["dundee"], HostCard.of(Key.create(tmp_path / "other.key"))
    site.post = replace(site.post, cards={**site.post.cards, HOST: other})
    with pytest.raises(
        FederationError, match="toml of site dundee has a different one for the host"
    ):
        members.exchange(members.run())


def test_the_host_takes_a_study_only_from_the_listed_researcher_who_signed_it(members, tmp_path):
    given, post = members.submission, members.researcher.post
    assert members.host.admit(given.seal(post)) == given
    with pytest.raises(FederationError, match="not signed by a key"):
        members.host.admit(given.seal(replace(post, identity=Identity.generate())))
    with pytest.raises(FederationError, match="only from the researcher who signed it"):
        members.host.admit(given.seal(members.sites["dundee"].post))
    with pytest.raises(FederationError, match="only a study sent by `trefed run`"):
        members.host.admit(post.seal(STUDY, given.run, 0, b"\x01", [HOST]))
    with pytest.raises(FederationError, match="signature does not match"):
        members.host.admit(given.model_copy(update={"nonce": bytes(16)}).seal(post))


def test_a_copy_of_a_stopped_runs_study_does_not_start_it_again(members, tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    monkeypatch.setattr(server_app, "LinkGrid", Mock())
    monkeypatch.setattr(server_app, "_run", run := Mock(return_value=b"results"))
    given, post = members.submission, members.researcher.post
    begun, never_begun, resumed = (base64.b64encode(given.seal(post)).decode() for _ in range(3))
    server_app.run_submission(members.host, Mock(), begun)
    control = Mock()
    control.find.return_value.override_config = {"submission": Mock(string=never_begun)}
    obey_stop(control, members.host.post, post.seal(STOP, given.run, 0, b"1", [HOST]))
    for copy in (begun, never_begun):
        with pytest.raises(FederationError):
            server_app.run_submission(members.host, Mock(), copy)
    assert run.call_count == 1
    server_app.run_submission(members.host, Mock(), resumed)
    assert run.call_count == 2


def test_an_attempt_is_forgotten_only_once_it_is_old_and_its_run_has_gone(
    members, tmp_path, monkeypatch
):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    study = members.submission.seal(members.researcher.post)
    begin_attempt(study)
    tidy_attempts(kept=[])
    (mark,) = tmp_path.glob("trefed/attempts/*")
    os.utime(mark, (0, time.time() - KEEP_ATTEMPTS_FOR - 60))
    with open_journal(members.submission.run, members.host.key.identity):
        tidy_attempts(tidy_journals())
    with pytest.raises(FederationError, match="a copy of an earlier submission"):
        begin_attempt(study)
    tidy_attempts(kept=[])
    assert not mark.exists()


def test_a_researcher_believes_only_the_host_and_only_of_this_run(members):
    given, post = members.submission, members.researcher.post
    assert given.told(post, RESULTS, members.host.tell(given, RESULTS, b"true")) == b"true"
    earlier = members.host.tell(members.researcher.sign(walk()).submission, RESULTS, b"old")
    forged = members.sites["dundee"].post.seal(RESULTS, given.run, 0, b"", [post.address])
    for sealed in (earlier, forged):
        with pytest.raises(FederationError, match="from the host cannot be opened"):
            given.told(post, RESULTS, sealed)


def test_the_journal_gives_a_total_only_with_the_hosts_key_and_its_salt(members, tmp_path):
    folder, identity = tmp_path / "journal", members.host.key.identity

    def rounds(key):
        with closing(RunJournal(folder, key)) as journal:
            return list(journal.entries())

    with closing(RunJournal(folder, identity)) as journal:
        run = members.run()
        run.resume(journal)
        while run.running:
            members.exchange(run)
        journal.save("other", {"point": X})
        on_disk = Eavesdropper(stored(folder), members.host.project, [members.host.key])
    assert not on_disk.replies
    assert not on_disk.has_seen(X[0])
    assert not on_disk.has_read("dundee")
    assert not on_disk.has_read("main")

    replies = [reply.pack() for entry in rounds(identity) for reply in entry.replies.values()]
    assert Eavesdropper(replies, members.host.project, [members.host.key]).has_seen(X.sum())
    with pytest.raises(FederationError, match="the host's key has changed"):
        rounds(Identity.generate())

    # A second name for each file stands for the blocks that deleting it leaves.
    remains = tmp_path / "remains"
    remains.mkdir()
    for path in (folder / "rounds-2").iterdir():
        (remains / path.name).hardlink_to(path)
    with closing(RunJournal(folder, identity)) as journal:
        journal.finish(b"sealed")
    remains.rename(folder / "rounds-2")
    with pytest.raises(FederationError, match="journal is damaged"):
        rounds(identity)


def test_no_airlock_folder_gives_a_total_but_with_the_hosts_key(tmp_path):
    rows, recorded = people(), []
    carried = Carried(tmp_path, deal(rows), lead="s0")
    host = carried.folders.host

    def record():
        trays = [path for name in ("in", "out") for path in tmp_path.rglob(name)]
        recorded.extend(stored(host / "airlock-runs", *trays))

    def listen(*keys):
        return Eavesdropper(recorded, carried.researcher.project, list(map(Key.load, keys)))

    carried.submit(a_telling_name=glm("income ~ age"))
    while not any(carried.host_out.glob("*-results-*")):
        for site in carried.sites:
            record()
            carried.carry_in(site)
            carried.site(site)
            record()
            carried.carry_out(site)
            carried.host()
    record()
    fit, total = carried.results()["a_telling_name"], rows["age"].sum()

    Key.create(tmp_path / "carrier.key")
    carrier = listen(tmp_path / "carrier.key")
    sent = {(k, sender) for _, k, sender in carrier.envelopes}
    assert {(k, f"site {site}") for k in range(3) for site in carried.sites} <= sent
    assert not carrier.replies
    assert not any(carrier.has_seen(number) for number in (total, *fit.params))
    assert not any(carrier.has_read(word) for word in ("a_telling_name", "income"))
    others = listen(*(path.with_name("site.key") for path in carried.sites.values()))
    assert others.replies
    assert not others.totals().size
    assert listen(host / "host.key").has_seen(total)

    recorded.clear()
    carried.host()
    record()
    assert not listen(host / "host.key").replies


def test_a_connected_researcher_keeps_one_connection_until_the_project_changes(
    members, monkeypatch, tmp_path
):
    connections = []
    monkeypatch.setattr(Researcher, "submit", lambda me, ticket: connections.append(me._control))
    monkeypatch.setattr(Researcher, "follow", Mock())
    remote, project = Remote(members.folders.project), Project.load(members.folders.project)
    remote.run_study(walk())
    remote.run_study(walk())
    project.researchers["other"] = ResearcherCard.of(Key.create(tmp_path / "other.key"))
    project.save(members.folders.project)
    remote.run_study(walk())
    assert connections[0] is connections[1] is not connections[2]


def test_members_are_told_who_reads_the_totals(members):
    project = members.host.project
    assert project.who_hosts == "The host, which reads every total, is the lead TRE, leeds."
    pair = {name: project.sites[name] for name in ("dundee", "leeds")}
    told = project.model_copy(update={"sites": pair}).who_hosts
    assert told.endswith("It can subtract its own part, and so has the sums of dundee alone.")


def test_an_unencrypted_journal_is_erased_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    with open_journal("new", Identity.generate()) as new:
        (new.folder.parent / "old/rounds").mkdir(parents=True)
        tidy_journals()
        assert list(new.folder.parent.iterdir()) == [new.folder]


def test_a_strategys_fault_shows_no_total_to_the_researcher_or_the_log(
    members, monkeypatch, caplog
):
    solve = WalkStrategy.solve

    def quote(strategy):
        result = yield from solve(strategy)
        assert result.point == undisturbed(2)
        raise ValueError(f"{result.point:.3f} is odd")

    monkeypatch.setattr(WalkStrategy, "solve", quote)
    monkeypatch.setattr(log, "propagate", True)
    run = members.run()
    while run.running:
        members.exchange(run)
    assert run.results().analyses["main"].error == "the coordinator met an unexpected ValueError"
    assert "in quote" in caplog.text
    assert f"{undisturbed(2).expected:.3f} is odd" not in caplog.text


def test_a_project_must_have_a_sound_host(members, tmp_path):
    given = members.host.project.model_dump()
    with pytest.raises(StudyError, match="the lead TRE 'york' is not one of the sites"):
        Project.checked(given | {"host": given["host"] | {"site": "york"}}, "")
    also = {"analyst": ResearcherCard.of(members.host.key)}
    with pytest.raises(StudyError, match="the host and analyst have the same key"):
        Project.checked(given | {"researchers": also}, "")
    with pytest.raises(StudyError, match="lists another key for the host"):
        Host.load(members.folders.project, tmp_path / "researcher.key")
