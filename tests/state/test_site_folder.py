"""A real site's folder through loss, damage, a new key and an upgrade."""

import csv
import gc
import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from state.real_sites import command, init_site, invoke, log_of, run, share_cards

from trefed.errors import FederationError, StudyError
from trefed.privacy.identity import Identity
from trefed.runtime.journal import open_journal
from trefed.runtime.locks import exclusive
from trefed.runtime.node import Node
from trefed.runtime.site_file import SiteFile, load_site
from trefed.site.audit import BrokenChainError
from trefed.site.store_faults import StoreError

# Without these capabilities, file permissions bind root too.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)


def change(site, statement):
    with closing(sqlite3.connect(site.parent / "state/state.db")) as database, database:
        database.execute(statement)


def as_the_first_release_left_it(site):
    site.with_suffix(".state-id").unlink()
    if (site.parent / "state/state.db").exists():
        change(site, "DROP TABLE store_name")


def files_in(folder):
    gc.collect()  # Closing a forgotten connection would change its files.
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refused_by_every_command(site, match):
    before = files_in(site.parent)
    for words in (["node"], ["review"], ["audit"], ["audit", "--verify"], ["renew", "key"]):
        with pytest.raises(StoreError, match=match):
            command(*words, site)
    assert files_in(site.parent) == before


LOSSES = {
    "missing": shutil.rmtree,
    "empty": lambda state: (shutil.rmtree(state), state.mkdir()),
    "no file": lambda state: (state / "state.db").unlink(),
    "empty file": lambda state: (state / "state.db").write_bytes(b""),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_site_that_has_run_refuses_to_run_without_its_store(used, loss):
    log, state = log_of(used), used.parent / "state"
    copy = shutil.copytree(state, used.parents[1] / "copy")
    LOSSES[loss](state)
    refused_by_every_command(used, "is missing or empty")
    shutil.copytree(copy, state, dirs_exist_ok=True)
    assert log_of(used) == log
    assert run(used).status == "ok"


def test_another_sites_store_is_refused(used):
    shutil.copy(used.parents[1] / "s1/state/state.db", used.parent / "state")
    with pytest.raises(StoreError, match="is not the store that this site has used"):
        load_site(used)
    with pytest.raises(StoreError, match="is not the store that this site has used"):
        command("audit", used, "--verify")


def test_starting_again_is_deliberate_and_logged(used):
    again = ["init", "state", used, "--by=operator", "--why=the disk failed"]
    with pytest.raises(StudyError, match=r"state\.db exists"):
        command(*again)
    shutil.rmtree(used.parent / "state")
    command(*again)
    assert run(used).status == "ok"
    assert (log_of(used)[0]["by"], log_of(used)[0]["why"]) == ("operator", "the disk failed")
    shutil.rmtree(used.parent / "state")
    refused_by_every_command(used, "is missing or empty")


def test_a_site_that_has_not_run_may_put_its_state_anywhere(new):
    new.write_text('state = "../volume/trefed"\n' + new.read_text())
    assert command("audit", new, "--verify").startswith("The log is empty")
    assert run(new).status == "ok"
    assert (new.parents[1] / "volume/trefed/state.db").exists()


@pytest.mark.parametrize("made", ["new", "used"])
def test_a_folder_of_the_first_release_works_and_is_then_guarded(request, made):
    site = request.getfixturevalue(made)
    log = log_of(site)
    as_the_first_release_left_it(site)
    assert run(site).status == "ok"
    assert log_of(site)[: len(log)] == log
    LOSSES["empty"](site.parent / "state")
    refused_by_every_command(site, "is missing or empty")


@pytest.mark.parametrize("loss", ["missing", "no file", "empty file"])
def test_a_loss_before_the_upgrade_is_noticed_where_it_leaves_a_trace(used, loss):
    as_the_first_release_left_it(used)
    (used.parent / "state/node.lock").touch()
    LOSSES[loss](used.parent / "state")
    refused_by_every_command(used, "is missing or empty")


def unprivileged(*arguments):
    words = [*UNPRIVILEGED, sys.executable, "-m", "trefed", *arguments]
    return subprocess.run(words, capture_output=True, text=True)


def test_no_store_is_made_where_its_loss_could_not_be_noticed(used):
    as_the_first_release_left_it(used)
    used.parent.chmod(0o500)
    assert unprivileged("review", used).returncode == 0
    LOSSES["no file"](used.parent / "state")
    refused = unprivileged("review", used)
    assert "site.state-id cannot be written" in refused.stderr
    assert not (used.parent / "state/state.db").exists()


def test_a_new_key_keeps_the_policy_and_the_history(used):
    settings, log, key = used.read_bytes(), log_of(used), used.with_name("site.key").read_bytes()
    command("renew", "key", used)
    with pytest.raises(StudyError, match="lists another key"):
        load_site(used)
    share_cards(used.parents[1])
    assert used.read_bytes() == settings
    assert used.with_name("site.key.retired-1").read_bytes() == key
    assert used.with_name("site.key").read_bytes() != key
    assert run(used).status == "ok"
    assert "s0" in run(used, "income ~ bmi").error
    assert log_of(used)[: len(log)] == log
    assert log_of(used)[len(log)]["summary"] == "the site's key was replaced"


def test_a_store_moved_under_a_fresh_site_file_does_not_lose_the_policy(used):
    root, log = used.parents[1], log_of(used)
    old = used.parent.rename(root / "old")
    (old / "s0.card").unlink()
    init_site(root, "s0", used.parent)
    share_cards(root)
    shutil.move(old / "state", used.parent / "state")
    with pytest.raises(StoreError, match="is missing or empty"):
        load_site(used)
    (used.parent / "state/state/state.db").rename(used.parent / "state/state.db")
    with pytest.raises(StudyError, match=r"policy with another .*min_count"):
        load_site(used)
    shutil.copy(old / "site.toml", used)
    with pytest.raises(StoreError, match="trefed accept move"):
        load_site(used)
    command("accept", "move", used, "--by=operator", "--why=a new folder")
    assert load_site(used).policy.min_count == 17
    assert log_of(used)[: len(log)] == log


@pytest.mark.parametrize(
    ("tampering", "broken", "lost"),
    [
        ("UPDATE audit SET text = replace(text, 'format', 'form') WHERE number = 3", [3], 0),
        ("UPDATE audit SET text = '=not JSON' WHERE number = 3", [3], 0),
        ("UPDATE audit SET text = x'ff00fe' WHERE number = 3", [3], 0),
        ("UPDATE audit SET text = '[1]' WHERE number = 3", [3], 0),
        ("""UPDATE audit SET text = '{"run": 1, "summary": ["\\ud800"]}' WHERE number=3""", [3], 0),
        ("UPDATE audit SET hash = 'edited' WHERE number = 3", [3, 4], 0),
        ("DELETE FROM audit WHERE number IN (1, 5)", [2, 6], 2),
    ],
)
def test_a_broken_log_is_exported_whole_and_then_fails(used, tampering, broken, lost):
    before = log_of(used)
    change(used, tampering)
    listed = {form: invoke("audit", used, "--format", form) for form in ("json", "csv", "table")}
    for done in (*listed.values(), invoke("audit", used, "--verify")):
        assert isinstance(done.exception, BrokenChainError)
        assert f"broken at entry {', '.join(map(str, broken))}:" in str(done.exception)
    entries = json.loads(listed["json"].stdout)
    assert len(entries) == len(before) - lost
    assert [entry["number"] for entry in entries if not entry["intact"]] == broken
    assert all(entry in before for entry in entries if entry["intact"])
    rows = csv.DictReader(io.StringIO(listed["csv"].stdout))
    assert [int(row["number"]) for row in rows if row["intact"] == "False"] == broken
    assert listed["table"].stdout.count("BROKEN") == len(broken)
    one_run = json.loads(invoke("audit", used, "--format=json", "--run=none").stdout)
    assert [entry["number"] for entry in one_run] == broken


@pytest.mark.parametrize("tampering", ["DELETE FROM audit", "DROP TABLE audit"])
def test_an_emptied_log_is_not_intact(used, tampering):
    change(used, tampering)
    with pytest.raises(BrokenChainError, match="has been emptied"):
        command("audit", used, "--verify")


@pytest.mark.parametrize("copied", ["state.db", "state.db*"])
def test_a_read_only_copy_is_verified_with_no_key(used, tmp_path, copied):
    node = load_site(used)
    if copied != "state.db":
        command("renew", "key", used)  # The entry stays in the write-ahead log while a node runs.
    copy = tmp_path / "archive"
    (copy / "state").mkdir(parents=True)
    shutil.copy(used, copy)
    # Closing a file here would drop this process's locks on it.
    subprocess.run(["cp", *node.store.folder.glob(copied), copy / "state"], check=True)
    for path in [*copy.rglob("*"), copy]:
        path.chmod(0o500)
    done = unprivileged("audit", copy / "site.toml", "--verify")
    assert done.returncode == 0, done.stderr
    assert done.stdout.split()[-1] == log_of(used)[-1]["hash"]


def test_a_damaged_store_stops_the_node_and_still_gives_up_what_it_can(used):
    run(used)
    log, path = log_of(used), used.parent / "state/state.db"
    whole = path.read_bytes()
    page = whole.rindex(log[-1]["hash"].encode()) // 4096 * 4096
    path.write_bytes(whole[:page] + b"\xff" * 4096 + whole[page + 4096 :])
    with pytest.raises(StoreError, match=r"state\.db is damaged"):
        Node(SiteFile(used)).serve()
    done = invoke("audit", used, "--format=json")
    saved = json.loads(done.stdout)
    assert saved == log[: len(saved)] != []
    assert f"is damaged, so only {len(saved)} entries could be read" in str(done.exception)

    path.write_bytes(b"not a database" * 500)
    for words in (["node"], ["review"], ["audit", "--verify"]):
        done = unprivileged(*words, used)
        assert (done.returncode, done.stderr) == (1, f"Error: {path} is damaged\n")


def test_only_a_held_lock_means_that_a_run_is_already_going(tmp_path):
    held = exclusive(tmp_path / "lock", 0, "")
    with held, pytest.raises(FederationError, match="going"):
        exclusive(tmp_path / "lock", 0, "already going").__enter__()
    program = (
        "import resource; from trefed.runtime.journal import open_journal;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); open_journal('ab', None).__enter__()"
    )
    home = os.environ | {"FLWR_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=home, capture_output=True, text=True)
    assert "its disk is full" in done.stderr.splitlines()[-1]


def test_a_damaged_journal_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    with open_journal("ab", Identity.generate()) as journal:
        path = journal.folder / "rounds-2/state.db"
    path.write_bytes(b"not a database" * 500)
    with (
        pytest.raises(StoreError, match=r"state\.db is damaged"),
        open_journal("ab", Identity.generate()),
    ):
        pass


def test_a_full_disk_leaves_the_project_file_as_it_was(new):
    before = new.with_name("project.toml").read_bytes()
    program = (
        "import resource; from trefed.cli import main;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); main()"
    )
    words = [sys.executable, "-B", "-c", program, "init", "project", "project.toml"]
    done = subprocess.run(words, cwd=new.parent, capture_output=True, text=True)
    assert done.stderr == "Error: [Errno 27] File too large: 'project.toml'\n"
    assert new.with_name("project.toml").read_bytes() == before
