"""A node behind its TRE's web proxy. Every proxy here is on loopback, and leads only there."""

import http.server
import socket
import socketserver
import ssl
from contextlib import closing, contextmanager, suppress

import httpx
import pytest
from deployment.rig import in_background
from flwr.supercore.protobuf.client import ProtobufClient

from trefed.errors import FederationError, StudyError
from trefed.runtime.certificates import CA, CERTIFICATE, KEY, write_certificates
from trefed.runtime.faults import describe_fault, describe_node_fault
from trefed.runtime.link.route import Route
from trefed.runtime.processes import free_port
from trefed.runtime.project import SuperLinkCard
from trefed.runtime.proxy import ProxySettings

WEB, SOCKS = "http://127.0.0.1:3128", "socks5://127.0.0.1:1080"


@pytest.fixture(autouse=True)
def no_proxy_of_the_machine(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(
    ("address", "exceptions", "proxied"),
    [
        ("hub.example.org:443", "localhost,[::1],fe80::/10,*.local,<local>,", True),
        ("hub.example.org:443", "[::1], .example.org", False),
        ("hub.example.org:443", "EXAMPLE.org:443", False),
        ("hub.example.org:443", "example.org:8443", True),
        ("hub.example.org:443", "ample.org", True),
        ("hub.example.org:443", "a.org,*", False),
        ("192.0.2.7:443", "192.0.2.0/24", False),
        ("192.0.2.7:443", "192.0.2.8,::1", True),
        ("[2001:db8::7]:443", "[2001:db8::7]:443", False),
        ("[2001:db8::7]:443", "2001:db8::/32", False),
        ("127.0.0.1:8000", "", False),
        ("localhost:8000", "", False),
    ],
)
def test_the_environments_exceptions(monkeypatch, address, exceptions, proxied):
    monkeypatch.setenv("HTTPS_PROXY", WEB)
    monkeypatch.setenv("ALL_PROXY", "socks4://unusable")
    monkeypatch.setenv("NO_PROXY", exceptions)
    chosen = ProxySettings().choose(address)
    assert (chosen and chosen.url) == (WEB if proxied else None)


def test_the_sites_setting_comes_before_the_environment(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", SOCKS)
    urls = [None, "127.0.0.1:3128", ""]
    chosen = [ProxySettings(url=url).choose("hub.example.org:443") for url in urls]
    assert [proxy and proxy.url for proxy in chosen] == [SOCKS, WEB, None]


def test_an_unusable_proxy_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://user:hunter2@127.0.0.1:1080")
    with pytest.raises(FederationError, match=r"^HTTPS_PROXY or ALL_PROXY must be [^@]*$"):
        ProxySettings().choose("hub.example.org:443")


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()

    def log_message(self, *ignored):
        pass


@contextmanager
def serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        in_background(server.serve_forever, 0.01)
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def proxy_to(folder, greet):
    """Return a proxy that, once it has greeted, shows the certificate in a folder and a page."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / CERTIFICATE, folder / KEY)

    def handle(connection: socket.socket, *others):
        greet(connection)
        with suppress(OSError), tls.wrap_socket(connection, server_side=True) as secured:
            Page(secured, *others)

    return serving(handle)


def connects(connection, status=b"200 OK"):
    connection.recv(4096)
    connection.sendall(b"HTTP/1.1 " + status + b"\r\n\r\n")


def speaks_socks(connection):
    for answer in (b"\x05\x00", b"\x05\x00\x00\x01" + bytes(6)):
        connection.recv(4096)
        connection.sendall(answer)


@pytest.fixture
def hub(tmp_path):
    """A SuperLink's card. Nothing listens at its address, so only a proxy can answer."""
    ca = write_certificates(tmp_path, "127.0.0.1")
    return SuperLinkCard(address=f"127.0.0.1:{free_port()}", ca=ca)


def fetch(hub, **settings):
    with closing(Route.to(hub, ProxySettings(**settings)).client(ProtobufClient)) as client:
        return client._client.get(f"https://{hub.address}/").status_code


@pytest.mark.parametrize(("scheme", "greet"), [("http", connects), ("socks5", speaks_socks)])
def test_a_proxy_carries_the_link(hub, tmp_path, monkeypatch, scheme, greet):
    monkeypatch.setenv("NO_PROXY", "[::1]")
    with proxy_to(tmp_path, greet) as address:
        assert fetch(hub, url=f"{scheme}://{address}") == 204


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_dead_proxy_is_blamed(hub, scheme):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(httpx.HTTPError) as raised:
        fetch(hub, url=f"{scheme}://user:hunter2@{address}")
    said = describe_fault(raised.value, hub.address)
    assert said.startswith(f"the web proxy at {address} cannot be reached")
    assert "hunter2" not in said


def test_a_proxys_refusal_is_passed_on(hub, tmp_path):
    refusing = proxy_to(tmp_path, lambda connection: connects(connection, b"403 Forbidden"))
    with refusing as address, pytest.raises(httpx.HTTPError) as raised:
        fetch(hub, url=address)
    said = describe_fault(raised.value, hub.address)
    assert said == f"the web proxy at {address} did not connect to {hub.address}: 403 Forbidden"


def test_a_proxy_that_inspects_tls_is_trusted_only_when_the_site_says(hub, tmp_path):
    own = tmp_path / "inspector"
    own.mkdir()
    write_certificates(own, "127.0.0.1")
    with proxy_to(own, connects) as address:
        assert fetch(hub, url=address, ca=own / CA) == 204
        with pytest.raises(httpx.HTTPError) as raised:
            fetch(hub, url=address)
    assert describe_node_fault(raised.value, hub.address).endswith("as `ca` under [proxy]")
    with pytest.raises(StudyError, match="not a readable file of PEM certificates"):
        fetch(hub, url=address, ca=own / "missing.pem")
