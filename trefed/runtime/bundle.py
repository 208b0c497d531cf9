"""The Flower App that a run names. It holds no code: each machine runs the trefed it installed."""

import hashlib
import io
import zipfile
from collections.abc import Mapping

import tomli_w

from trefed import __version__

COMPONENTS = {
    "serverapp": "trefed.runtime.server_app:app",
    "clientapp": "trefed.runtime.stock_client:app",
}


def app_config(config: Mapping[str, object], components: dict[str, str] = COMPONENTS) -> str:
    """Return the pyproject.toml of an app whose run configuration defaults to `config`."""
    about = {"description": "A trefed study", "license": "Apache-2.0"}
    app = {"publisher": "trefed", "components": components, "config": config}
    project = {"name": "trefed", "version": __version__, **about}
    return tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})


def bundle(pyproject: str) -> bytes:
    """Return an app's bundle. Flower's own builder is slow to import, with all its commands."""
    content = pyproject.encode()
    manifest = f"pyproject.toml,{hashlib.sha256(content).hexdigest()},{8 * len(content)}"
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("pyproject.toml"), content)
        archive.writestr(zipfile.ZipInfo(".info/CONTENT"), manifest)
    return buffer.getvalue()
