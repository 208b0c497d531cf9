"""Putting a failed call to the SuperLink into words."""

import httpx

from trefed.errors import TrefedError


def has_status(error: BaseException, *codes: int) -> bool:
    """Tell whether a call was answered with one of these HTTP statuses."""
    return isinstance(error, httpx.HTTPStatusError) and error.response.status_code in codes


def is_untrusted(error: BaseException) -> bool:
    """Tell whether the other end's certificate failed the check."""
    return "CERTIFICATE_VERIFY_FAILED" in str(error)


def is_passing(error: BaseException) -> bool:
    """Tell whether the SuperLink is only out of reach, so that the call is worth repeating."""
    unreachable = isinstance(error, httpx.TransportError) and not is_untrusted(error)
    return unreachable or has_status(error, 502, 503, 504)


def describe_fault(error: httpx.HTTPError, address: str) -> str:
    """Say what went wrong."""
    link = f"the SuperLink at {address}"
    if isinstance(error, httpx.ProxyError):
        return str(error)
    if has_status(error, 413):
        return (
            f"a proxy in front of {link} refused a request of {len(error.request.content):,} "
            "bytes as too large (HTTP 413); it must allow 3 MiB"
        )
    if is_untrusted(error):
        return f"the certificate of {link} does not pass with project.toml's `ca`: {error}"
    if isinstance(error, httpx.HTTPStatusError):
        status = f"HTTP {error.response.status_code} {error.response.reason_phrase}"
        return f"{link} answered {status} to {error.request.url.path}"
    return f"{link} cannot be reached: {str(error) or type(error).__name__}"


def describe_node_fault(error: Exception, address: str) -> str:
    """Say why a node is not connected."""
    if has_status(error, 412):
        return (
            f"the SuperLink at {address} refuses this site's key: the coordinator has not "
            "registered it yet or has removed it, or another node is using the key"
        )
    if has_status(error, 401):
        return (
            f"the SuperLink at {address} does not accept this node: it has restarted, or this "
            "machine's clock is wrong"
        )
    if isinstance(error, httpx.HTTPError):
        inspected = "; if a web proxy inspects TLS, give its authority as `ca` under [proxy]"
        return describe_fault(error, address) + (inspected if is_untrusted(error) else "")
    if isinstance(error, TrefedError | OSError):
        return str(error)
    return f"the node met an unexpected {type(error).__name__}"
