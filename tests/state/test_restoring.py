"""Backups, old copies and moves: no budget comes back, and no study or round is answered twice."""

import shutil
import sqlite3
import stat
import time
from contextlib import closing

import pytest
from probing import glm
from state.real_sites import SITES, command, log_of, run, run_signed, share_cards, sign

from trefed.errors import FederationError, StudyError
from trefed.polling import polls
from trefed.privacy.policy import StandingApproval
from trefed.runtime.site_file import SiteFile, load_site
from trefed.site.audit import Audit, BrokenChainError
from trefed.site.ledger import Ledger
from trefed.site.reviews import Item, Reviews
from trefed.site.standing import Granted, Standing
from trefed.site.store_faults import StoreError

DECIDED = ("--by=operator", "--why=the disk failed")
DELTA = 1e-6
BOUNDS = {"variables": {"age": {"bounds": [40, 90]}, "ill": {"levels": [0, 1]}}}


@pytest.fixture(autouse=True)
def seeded_noise():
    """Each store makes its own secret here, so that losing one would show."""


@pytest.fixture
def site(new):
    """Its budget has room for one analysis at epsilon 30, but not for two."""
    for name in SITES:
        path = new.parents[1] / name / "site.toml"
        epsilon = 40 if path == new else 500
        budget = f"[policy]\nbudget = {{ epsilon = {epsilon}, delta = {DELTA} }}"
        path.write_text(path.read_text().replace("[policy]", budget))
    assert run(new).status == "ok"
    return new


@pytest.fixture
def backup(site, tmp_path):
    command("backup", site, f"--to={tmp_path / 'first.backup'}")
    return tmp_path / "first.backup"


def spend(site):
    private = glm("ill ~ age", family="binomial", privacy={"epsilon": 30, "delta": DELTA})
    return run_signed(site, *sign(site, private, **BOUNDS))


def spent(site):
    with closing((store := load_site(site).store).connection):
        return Ledger(store).spent("main", DELTA)


def let_a_second_begin():
    """Signatures and file times are not finer than this."""
    began = time.time()
    next(waited for waited in polls() if time.time() > max(int(began) + 1, began + 0.1))


def replace(folder, copy):
    shutil.rmtree(folder)
    shutil.copytree(copy, folder)


def test_a_restore_with_nothing_since_the_backup_loses_nothing(site, backup):
    log = log_of(site)
    shutil.rmtree(site.parent / "state")
    assert "Nothing was lost" in command("restore", site, f"--from={backup}", *DECIDED)
    assert log_of(site)[:-1] == log
    assert "operator restored the store" in log_of(site)[-1]["summary"]
    assert spend(site).status == "ok"


def test_a_backup_is_private_and_holds_no_key_and_no_secret_of_a_run(site, backup):
    with closing(sqlite3.connect(site.parent / "state/state.db")) as live:
        kept = [value for (value,) in live.execute("SELECT value FROM runs WHERE key = 'run'")]
    content = backup.read_bytes()
    assert kept
    assert not any(record[-100:] in content for record in kept)
    assert b"PRIVATE KEY" not in content
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    with pytest.raises(StudyError, match="already exists"):
        command("backup", site, f"--to={backup}")


@pytest.mark.parametrize("how", ["backup", "copied folder"])
def test_what_was_spent_or_run_after_the_copy_is_not_handed_back(site, backup, tmp_path, how):
    state, source = site.parent / "state", [f"--from={backup}"]
    copy = shutil.copytree(state, tmp_path / "copy")
    signed = sign(site, glm("income ~ age + sex"))
    assert run_signed(site, *signed).status == spend(site).status == "ok"
    let_a_second_begin()
    if how == "backup":
        shutil.rmtree(state)
    else:
        replace(state, copy)
        source = []
        for words in (["node", site], ["accept", "move", site, *DECIDED]):
            with pytest.raises(StoreError, match="is an old copy"):
                command(*words)
    said = command("restore", site, *source, *DECIDED)
    assert "Studies begun in that time: 2." in said
    assert spent(site) == pytest.approx(30, rel=1e-9)
    assert "until its TRE accepts the loss" in run(site).error

    command("accept", "loss", site, *DECIDED)
    assert "Studies begun in that time: 2." in log_of(site)[-1]["loss"]
    assert "restored after the study was signed" in run_signed(site, *signed).error
    assert "would overspend" in spend(site).error
    assert run(site).status == "ok"


def test_a_run_that_the_copy_had_begun_cannot_go_on(site, tmp_path):
    state = site.parent / "state"
    copy = shutil.copytree(state, tmp_path / "copy")
    with closing((store := load_site(site).store).connection):
        (begun,) = store.open_runs()
    run(site)
    replace(state, copy)
    command("restore", site, *DECIDED)
    store = load_site(site).store
    assert (store.open_runs(), store.has_ended(begun)) == ([], True)


def test_a_store_overwritten_under_a_running_node_lets_nothing_leave(site, tmp_path):
    path = site.parent / "state/state.db"
    copy = shutil.copy(path, tmp_path)
    run(site)
    store = load_site(site).store
    with closing(sqlite3.connect(copy)) as old, closing(sqlite3.connect(path)) as live:
        old.backup(live)
    with pytest.raises(StoreError, match="is an old copy"), store.transaction():
        pass


@pytest.mark.parametrize("copier", [shutil.copy, shutil.copy2])
def test_a_whole_folder_put_back_is_noticed_and_its_budget_closed(site, tmp_path, copier):
    let_a_second_begin()
    copy = shutil.copytree(site.parent, tmp_path / "far/copy", copy_function=copier)
    assert spend(site).status == "ok"
    shutil.rmtree(site.parent)
    copy.rename(site.parent)
    with pytest.raises(StoreError, match="may be an old copy"):
        load_site(site)
    assert "all of it counts as spent" in command("restore", site, *DECIDED)
    assert spent(site) == pytest.approx(40, rel=1e-9)
    command("accept", "loss", site, *DECIDED)
    assert "would overspend" in spend(site).error


def test_a_mark_kept_apart_knows_what_a_whole_folder_put_back_does_not(site, tmp_path):
    mark = shutil.move(site.with_suffix(".state-id"), tmp_path / "mark")
    site.write_text(f'mark = "{mark}"\n' + site.read_text())
    copy = shutil.copytree(site.parent, tmp_path / "far/copy")
    assert spend(site).status == "ok"
    replace(site.parent, copy)
    with pytest.raises(StoreError, match="is an old copy"):
        load_site(site)
    command("restore", site, *DECIDED)
    assert spent(site) == pytest.approx(30, rel=1e-9)


def test_a_move_needs_the_operators_word_and_a_renaming_does_not(site, tmp_path):
    let_a_second_begin()
    site.parent.rename(tmp_path / "elsewhere").rename(site.parent)
    load_site(site).store.connection.close()
    let_a_second_begin()
    replace(site.parent, shutil.copytree(site.parent, tmp_path / "far/copy"))
    with pytest.raises(StoreError, match="trefed accept move"):
        load_site(site)
    command("accept", "move", site, *DECIDED)
    assert spend(site).status == "ok"


def test_deleting_the_mark_does_not_hide_an_old_copy(site):
    site.with_suffix(".state-id").unlink()
    command("review", site)
    with pytest.raises(StoreError, match="may be an old copy"):
        load_site(site)


def test_a_site_is_rebuilt_from_its_backup_alone_with_the_same_secrets(site, backup):
    before, settings = load_site(site), site.read_bytes()
    secrets = before.draws_secret, before.history.secret
    shutil.rmtree(site.parent)
    said = command("restore", site, f"--from={backup}", *DECIDED)
    assert "site.toml, project.toml" in said
    assert "trefed renew key" in said
    command("renew", "key", site)
    share_cards(site.parents[1])
    command("accept", "loss", site, *DECIDED)
    after = load_site(site)
    assert (site.read_bytes(), (after.draws_secret, after.history.secret)) == (settings, secrets)
    assert after.identity.card != before.identity.card
    assert run(site).status == "ok"
    assert "would overspend" in spend(site).error


def test_a_new_key_gives_a_repeated_question_the_same_noise(site):
    nearly_all = glm("income ~ age", where="id != 0")
    first, draws = run_signed(site, *sign(site, nearly_all)), load_site(site).draws_secret
    site.with_name("site.key").chmod(0o644)
    command("renew", "key", site)
    share_cards(site.parents[1])
    second = run_signed(site, *sign(site, nearly_all))
    assert first.blurred
    assert (second.coefficients, load_site(site).draws_secret) == (first.coefficients, draws)
    assert "is intact" in command("audit", site, "--verify")


def test_starting_again_hands_back_no_budget(site):
    assert spend(site).status == "ok"
    shutil.rmtree(site.parent / "state")
    command("init", "state", site, *DECIDED)
    assert spent(site) == pytest.approx(30, rel=1e-9)


def test_a_restore_that_is_wrong_or_not_needed_changes_nothing(site, backup, tmp_path):
    log, other, state = log_of(site), site.parents[1] / "s1/site.toml", SiteFile(site).state
    whole, restore = backup.read_bytes(), ["restore", f"--from={backup}", *DECIDED]
    with pytest.raises(StudyError, match="needs no restore"):
        command(*restore, site)
    with pytest.raises(StudyError, match="is of site 's0', not 's1'"):
        command(*restore, other)
    with state.node_lock(), pytest.raises(FederationError, match="node is already running"):
        command(*restore, site)
    state.path.rename(tmp_path / "aside")
    for content, error, words in (
        (whole[: len(whole) // 2], StoreError, "is damaged"),
        (b"a text file" * 100, StoreError, "is damaged"),
        (whole.replace(b"study from analyst", b"study from another"), BrokenChainError, "broken"),
        ((other.parent / "state/state.db").read_bytes(), StudyError, "is not of the store"),
    ):
        backup.write_bytes(content)
        with pytest.raises(error, match=words):
            command(*restore, site)
    assert not (state.path / "state.db").exists()
    (state.path / "state.db").write_bytes(whole)
    with pytest.raises(StoreError, match="a backup that was copied into place"):
        load_site(site)
    replace(state.path, tmp_path / "aside")
    assert log_of(site) == log


def test_a_damaged_store_is_kept_when_a_backup_replaces_it(site, backup):
    (site.parent / "state/state.db").write_bytes(b"not a database" * 500)
    command("restore", site, f"--from={backup}", *DECIDED)
    assert (site.parent / "state/replaced-1/state.db").read_bytes().startswith(b"not a database")
    assert run(site).status == "ok"


def test_a_standing_approval_withdrawn_after_the_backup_does_not_come_back(site, tmp_path):
    terms, backup = StandingApproval(researcher="analyst"), tmp_path / "backup"
    granted = Granted(item=1, terms=terms, by="a", why="b", since=0, until=time.time() + 3600)
    with closing((store := load_site(site).store).connection):
        with store.transaction():
            Standing(store).grant(granted)
        command("backup", site, f"--to={backup}")
        with store.transaction():
            Standing(store).withdraw(1)
            Audit(store).add("decision", "a withdrew it")
    shutil.rmtree(site.parent / "state")
    command("restore", site, f"--from={backup}", *DECIDED)
    assert Standing(load_site(site).store).in_force() == []


@pytest.mark.parametrize(("has_mark", "number"), [(True, 3), (False, 10_001)])
def test_a_number_that_a_checker_has_read_is_never_another_items(site, backup, has_mark, number):
    def hold():
        with closing((store := load_site(site).store).connection), store.transaction():
            Audit(store).add("decision", "held")
            study = '{"analyses": {}}'
            item = Item(kind="study", run="r", round=0, researcher=None, dataset="", study=study)
            return Reviews(store).add(item)

    assert [hold(), hold()] == [1, 2]
    shutil.rmtree(site.parent / "state")
    if not has_mark:
        site.with_suffix(".state-id").unlink()
    command("restore", site, f"--from={backup}", *DECIDED)
    assert hold() == number


def test_checkers_kept_in_another_folder_are_restored_so_no_bare_name_decides(site, tmp_path):
    path, backup = site.parent / "people/list.toml", tmp_path / "backup"
    path.parent.mkdir()
    site.write_text(f'{site.read_text()}\n[review]\ncheckers = "people/list.toml"\n')
    command("checkers", "proxy", "X-User", site)
    listed = path.read_bytes()
    command("backup", site, f"--to={backup}")
    shutil.rmtree(site.parent)
    assert "checkers or passwords" in command("restore", site, f"--from={backup}", *DECIDED)
    assert path.read_bytes() == listed


@pytest.mark.parametrize("change", ["key", "project"])
def test_a_change_made_while_the_node_was_stopped_is_not_lost_unnoticed(site, backup, change):
    if change == "key":
        command("renew", "key", site)
    else:
        fingerprint = f"--fingerprint={SiteFile(site).project.fingerprint}"
        command("accept", "project", site.parents[1] / "hub/project.toml", site, fingerprint)
    shutil.rmtree(site.parent / "state")
    assert "The audit log lacks" in command("restore", site, f"--from={backup}", *DECIDED)
