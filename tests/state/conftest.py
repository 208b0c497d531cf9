import pytest
from state.real_sites import POLICY, SITES, command, init_site, run, share_cards


@pytest.fixture
def new(tmp_path):
    """The site.toml of one of three sites that have not run yet."""
    for name, rows in SITES.items():
        rows.write_parquet(tmp_path / f"{name}.parquet")
        init_site(tmp_path, name, tmp_path / name)
        path = tmp_path / name / "site.toml"
        methods = path.read_text().partition("[datasets")
        path.write_text(f'name = "{name}"\n{POLICY}methods = ["glm"]\n{methods[1]}{methods[2]}')
    command("init", "researcher", "analyst", f"--folder={tmp_path / 'analyst'}")
    command("init", "coordinator", "127.0.0.1:443", f"--folder={tmp_path / 'hub'}")
    share_cards(tmp_path)
    return tmp_path / "s0/site.toml"


@pytest.fixture
def used(new):
    assert run(new).status == "ok"
    return new
