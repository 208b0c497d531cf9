"""The way to a SuperLink: the certificate that it must show, any web proxy, and time limits."""

import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import httpx
from flwr.supercore.protobuf.client import ProtobufClient, ProtobufClientInterceptor

from trefed.errors import StudyError
from trefed.runtime.project import SuperLinkCard
from trefed.runtime.proxy import ProxySettings

_SILENCE = 30.0
# Bytes a second. The SuperLink itself gives up on a piece that is sent at about half of this.
_SLOWEST_LINK = 20_000

Client = TypeVar("Client", bound=ProtobufClient)


@dataclass(frozen=True)
class Route:
    """It leads to the pinned address and follows no redirect.

    It `keeps_open` an idle connection for some seconds. The SuperLink itself closes one after 5.
    """

    address: str
    tls: ssl.SSLContext
    proxy: httpx.Proxy | None
    keeps_open: float = 4.0

    @classmethod
    def to(cls, superlink: SuperLinkCard, proxy: ProxySettings | None = None) -> Self:
        """Trust the project's certificate authority, and the proxy's if there is one."""
        proxy, tls = proxy or ProxySettings(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=superlink.ca)
        if proxy.ca:
            try:
                tls.load_verify_locations(proxy.ca)
            except OSError:
                raise StudyError(f"{proxy.ca} is not a readable file of PEM certificates") from None
        return cls(superlink.address, tls, proxy.choose(superlink.address))

    def http(self) -> httpx.Client:
        """Return a plain client."""
        return httpx.Client(transport=_Transport(self), timeout=_SILENCE)

    def client(
        self, kind: type[Client], interceptors: Sequence[ProtobufClientInterceptor] = ()
    ) -> Client:
        """Return one of Flower's clients. Its constructor would leave the proxy to httpx."""
        made = kind.__new__(kind)
        made._base_url, made._interceptors = f"https://{self.address}", tuple(interceptors)
        made._client = self.http()
        made._retry_invoker = None
        return made


class _Transport(httpx.HTTPTransport):
    def __init__(self, route: Route) -> None:
        limits = httpx.Limits(keepalive_expiry=route.keeps_open)
        super().__init__(verify=route.tls, proxy=route.proxy, limits=limits)
        self._route = route

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        # One limit covers the whole of a TLS write, and a buffer on the way delays the answer.
        limits, allowance = request.extensions["timeout"], len(request.content) / _SLOWEST_LINK
        limits |= {stage: limits[stage] + allowance for stage in ("write", "read")}
        if not self._route.proxy:
            return super().handle_request(request)
        steps: list[str] = []
        request.extensions["trace"] = lambda step, details: steps.append(step)
        proxy = f"the web proxy at {self._route.proxy.url.netloc.decode()}"
        try:
            return super().handle_request(request)
        except httpx.ProxyError as error:
            raise httpx.ProxyError(
                f"{proxy} did not connect to {self._route.address}: {error}"
            ) from None
        except httpx.TransportError as error:
            if any(step.endswith("connect_tcp.failed") for step in steps):
                raise httpx.ProxyError(f"{proxy} cannot be reached: {error}") from None
            raise
