"""Showing the logs that a site and the coordinator otherwise keep to themselves."""

import logging


def log_to_stderr(name: str) -> None:
    """Show a log to whoever started this process. A site's may quote data."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log = logging.getLogger(name)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
