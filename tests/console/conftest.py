import pytest
from checked_sites import CheckedSites
from probing import deal, marked, people

PEOPLE = marked(people(150), "rare", [0, 3, 6])


@pytest.fixture
def sites(tmp_path, monkeypatch):
    """Return a function that makes three sites, the first with a policy of its own."""
    made = []

    def make(frame=PEOPLE, **given):
        made.append(CheckedSites(tmp_path, monkeypatch, deal(frame), **given))
        return made[-1]

    yield make
    for each in made:
        each.close()
