import pytest


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Install the modules of `neural_support` through the entry point."""
    metadata = tmp_path / "modules-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: modules\nVersion: 1\n")
    names = ["normed", "frozen", "misshapen", "dropping", "Centring", "Bare"]
    lines = [f"{name} = neural_support:{name}" for name in names]
    (metadata / "entry_points.txt").write_text("\n".join(["[trefed.networks]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)
