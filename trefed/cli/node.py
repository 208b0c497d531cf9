"""`trefed node`."""

import os
import sys
from contextlib import suppress

from trefed.cli.arguments import SiteToml
from trefed.errors import StudyError


def node(site: SiteToml) -> None:
    """Answer a project's studies, from inside a TRE."""
    # Products are of small blocks. More threads gain little, and stall on a busy machine.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from trefed.runtime.logs import log_to_stderr
    from trefed.runtime.node import Node
    from trefed.runtime.processes import exit_on_termination
    from trefed.runtime.site_file import SiteFile

    log_to_stderr("trefed.site")
    file = SiteFile(site)
    if file.settings.airlock:
        raise StudyError(f"this site has an airlock, and no node; run `trefed airlock site {site}`")
    resident = Node(file)
    with suppress(KeyboardInterrupt, SystemExit), exit_on_termination():
        resident.serve()
        # The same process id, with nothing of the old settings left in memory.
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
