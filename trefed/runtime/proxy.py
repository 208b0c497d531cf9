"""Which web proxy, if any, a connection goes through."""

import ipaddress
from contextlib import suppress
from pathlib import Path
from urllib.request import getproxies

import httpx

from trefed.errors import FederationError
from trefed.options.settings import Settings


class ProxySettings(Settings):
    """`url` overrides the environment's proxy, and "" is none. `ca` is for one that reads TLS."""

    url: str | None = None
    ca: Path | None = None

    def choose(self, address: str) -> httpx.Proxy | None:
        """Return the proxy for a SuperLink's address."""
        url = _from_environment(httpx.URL(f"https://{address}")) if self.url is None else self.url
        try:
            return httpx.Proxy(url if "://" in url else f"http://{url}") if url else None
        except (ValueError, httpx.InvalidURL):  # The library's message could hold a password.
            named = "HTTPS_PROXY or ALL_PROXY" if self.url is None else "`url` under [proxy]"
            raise FederationError(
                f"{named} must be an http://, https:// or socks5:// address"
            ) from None


def _from_environment(target: httpx.URL) -> str:
    """httpx would build every proxy that is named, and fail on entries that it has no use for."""
    named = getproxies()
    exceptions = ["localhost", "127.0.0.0/8", "::1", *named.get("no", "").replace(",", " ").split()]
    if any(_covers(entry.lower(), target) for entry in exceptions):
        return ""
    return named.get("https") or named.get("all", "")


def _covers(entry: str, target: httpx.URL) -> bool:
    """Tell whether an entry of NO_PROXY names a host: by domain, address or network."""
    if entry.count(":") == 1 or "]:" in entry:
        entry = entry.removesuffix(f":{target.port or 443}")
    with suppress(ValueError):
        network = ipaddress.ip_network(entry.strip("[]"), strict=False)
        return ipaddress.ip_address(target.host) in network
    return entry == "*" or f".{target.host}".endswith("." + entry.lstrip("*."))
