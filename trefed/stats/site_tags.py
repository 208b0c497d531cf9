"""Naming a site in a request, which can hold only numbers."""

import zlib


def site_tag(name: str) -> int:
    """Return the number by which a site finds its own line of a request."""
    return zlib.crc32(name.encode())
