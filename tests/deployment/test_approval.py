"""A site answers only a listed researcher's unexpired, unedited study, once, for its own roster."""

import time
from contextlib import closing

import pytest
from deployment.rig import SITES, undisturbed, walk, write_sites

from trefed.analyses import strategies_for
from trefed.options.study import study_text
from trefed.privacy.approval import approve
from trefed.privacy.identity import Identity
from trefed.privacy.policy import Policy
from trefed.runtime.embedded import EmbeddedGrid
from trefed.runtime.folders import RESEARCHER, write_federation
from trefed.runtime.host import Host
from trefed.runtime.keys import Key
from trefed.runtime.project import Project
from trefed.runtime.site_file import load_site
from trefed.runtime.submission import Submission
from trefed.site.run import RunRecord
from trefed.strategies.loop.study_strategy import Deployment, StudyStrategy
from trefed.strategies.loop.transport import Patience

pytestmark = pytest.mark.usefixtures("gated_method")

RUN = "ab" * 16


class Consortium:
    def __init__(self, root):
        folders = write_federation(root, write_sites(root), Policy())
        self.sites = {name: load_site(path) for name, path in folders.sites.items()}
        self.project = Project.load(folders.project)
        self.identity = Key.load(root / "researcher.key").identity
        self.host = Host.load(folders.host / "project.toml")
        self.study = walk(2)

    def sign(self, **changes):
        given = {
            "run": RUN,
            "study": study_text(self.study),
            "roster": self.project.sites,
            "name": RESEARCHER,
            "identity": self.identity,
            "expires": int(time.time()) + 600,
        }
        return approve(**given | changes)

    def run(self, opening, run=RUN, sites=SITES):
        deployment = Deployment(run, opening, post=self.host.post)
        strategy = StudyStrategy(
            self.study, strategies_for(self.study), sites, deployment=deployment
        )
        with closing(EmbeddedGrid(self.sites[name] for name in sites)) as grid:
            strategy.start(grid)
        return strategy.results().analyses["main"]


@pytest.fixture
def consortium(tmp_path):
    return Consortium(tmp_path)


def test_a_signed_study_runs_once(consortium):
    opening = consortium.sign()
    assert consortium.run(opening).point == undisturbed(2)
    assert "old round" in consortium.run(opening).error
    assert "signature does not match" in consortium.run(opening, run="cd" * 16).error


def test_an_unsigned_study_is_refused(consortium):
    assert "only a study that a listed researcher has signed" in consortium.run(None).error


def test_a_real_site_needs_a_signature_even_if_it_lists_no_one(consortium):
    for site in consortium.sites.values():
        site.simulated, site.researchers = False, {}
    assert "only a study that a listed researcher has signed" in consortium.run(None).error


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"name": "stranger", "identity": Identity.generate()}, "does not list that researcher"),
        ({"identity": Identity.generate()}, "signature does not match"),
        ({"expires": 1_700_000_000}, "has expired"),
    ],
)
def test_a_bad_signature_is_refused_by_every_site(consortium, changes, words):
    error = consortium.run(consortium.sign(**changes)).error
    assert error.startswith("sites cardiff, dundee, leeds: ")
    assert words in error


def test_an_edited_study_or_expiry_is_refused(consortium):
    edited = consortium.sign()
    edited.study = study_text(walk(2, where="x > 15"))
    assert "edited after it was signed" in consortium.run(edited).error
    extended = consortium.sign(expires=1_700_000_000)
    extended.approval.expires = 2**40
    assert "signature does not match" in consortium.run(extended).error


def test_a_smaller_roster_is_refused_even_if_signed(consortium):
    fewer = {name: consortium.project.sites[name] for name in SITES[:2]}
    error = consortium.run(consortium.sign(roster=fewer), sites=SITES[:2]).error
    assert (
        error == "sites cardiff, dundee: the study is not for exactly the sites that it has pinned"
    )


def test_a_swapped_key_is_refused(consortium):
    impostor = Identity.generate()
    swapped = {**consortium.project.sites, "leeds": impostor.card}
    assert "other keys" in consortium.run(consortium.sign(roster=swapped)).error
    consortium.sites["leeds"].identity = impostor
    assert (
        "not those of the sites that it has pinned (leeds)"
        in consortium.run(consortium.sign()).error
    )


def test_results_cannot_be_redirected_to_another_key(consortium):
    signed = Submission.sign(
        study_text(consortium.study),
        consortium.project,
        RESEARCHER,
        consortium.identity,
        Patience(),
    )
    other = bytes.fromhex(Identity.generate().card.exchange_key)
    copied = signed.model_copy(update={"reply_key": other})
    assert "signature does not match" in consortium.run(copied.opening, copied.run).error
    assert consortium.run(signed.opening, signed.run).point == undisturbed(2)


def test_an_idle_run_is_wiped_but_can_never_be_run_again(consortium):
    opening = consortium.sign()
    consortium.run(opening)
    kept = consortium.sites["leeds"].store
    secret = RunRecord.unpack(kept.get(RUN, "run")).secret
    consortium.run(consortium.sign(run="cd" * 16), "cd" * 16)
    assert kept.under(RUN, "")

    kept.keeps_runs_for = 0
    assert consortium.run(consortium.sign(run="ef" * 16), "ef" * 16).status == "ok"
    assert not kept.under(RUN, "")
    assert not any(secret in path.read_bytes() for path in kept.folder.glob("state.db*"))
    assert "has run this signed study before" in consortium.run(opening).error


def test_a_missing_data_file_is_reported_without_its_path(consortium, tmp_path):
    (tmp_path / "dundee.csv").unlink()
    error = consortium.run(consortium.sign()).error
    assert error.startswith("site dundee: its data")
    assert str(tmp_path) not in error
