"""Putting a failed call to the SuperLink into words."""

import httpx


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
