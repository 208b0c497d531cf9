"""Naming a site by a number, in a request or a seed."""

import zlib


def site_tag(name: str) -> int:
    """Return the number that stands for a site."""
    return zlib.crc32(name.encode())
