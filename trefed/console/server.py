"""`trefed review --web`."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn

from trefed.console.app import make_app
from trefed.errors import StudyError
from trefed.runtime.checking import Checking
from trefed.runtime.site_file import SiteSettings


def serve(site_file: Path, port: int | None, say: Callable[[str], None]) -> None:
    """Serve the console until interrupted. It opens neither the site's key nor its store."""
    settings = SiteSettings.load(site_file)
    review, checking = settings.review, Checking(site_file, settings)
    if not checking.checkers.are_known:
        raise StudyError(f"the site has no checker; add one: trefed checkers add NAME {site_file}")
    certificate, key = (
        path and checking.folder / path for path in (review.certificate, review.certificate_key)
    )
    config = uvicorn.Config(
        make_app(checking),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        ws="none",
        lifespan="off",
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    address = review.host, review.port if port is None else port
    family, host = socket.AF_INET, review.host
    if ":" in host:
        family, host = socket.AF_INET6, f"[{host}]"
    try:
        config.load()
    except OSError as error:
        raise StudyError(f"cannot use {certificate} with {key}: {error.strerror}") from None
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise StudyError(f"cannot listen on {host}:{address[1]}: {why}") from None
    own = f"{'https' if certificate else 'http'}://{host}:{listener.getsockname()[1]}"
    say(f"The console of site {settings.name} is at {review.url or own}")
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
