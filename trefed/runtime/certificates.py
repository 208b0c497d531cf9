"""A private certificate authority for one SuperLink, and the certificates of researchers."""

import ipaddress
import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from trefed.runtime.keys import Key, write_private

CA, CERTIFICATE, KEY = "ca.crt", "superlink.crt", "superlink.key"
# The folder in which renewed ones wait.
NEXT = "next-certificates"
_LIFE = timedelta(days=5 * 365)


def write_certificates(folder: Path, host: str) -> str:
    """Certify `host` and loopback, and return the authority's certificate.

    The authority's key is never stored, so it can sign nothing else.
    """
    authority, server = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    # While one takes over from another, a project trusts both, and must tell them apart.
    issuer = x509.Name.from_rfc4514_string(f"CN=trefed project authority {secrets.token_hex(4)}")
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    ca = (
        _certificate(issuer, issuer, authority)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
    )
    hosts = [host.strip("[]"), "localhost", "127.0.0.1"]
    names = [_general_name(name) for name in dict.fromkeys(hosts)]
    leaf = (
        _certificate(x509.Name.from_rfc4514_string("CN=SuperLink"), issuer, server)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()),
            critical=False,
        )
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    write_private(folder / KEY, server.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    for name, builder in ((CA, ca), (CERTIFICATE, leaf)):
        (folder / name).write_bytes(builder.sign(authority, hashes.SHA256()).public_bytes(pem))
    return (folder / CA).read_text()


def issuer_of(certificate: str, authorities: str) -> str | None:
    """Return the one of some authorities that issued a certificate, all in PEM."""
    issued = x509.load_pem_x509_certificate(certificate.encode())
    for authority in x509.load_pem_x509_certificates(authorities.encode()):
        with suppress(ValueError, InvalidSignature):
            issued.verify_directly_issued_by(authority)
            return authority.public_bytes(serialization.Encoding.PEM).decode()
    return None


def client_certificate(key: Key) -> str:
    """Return a self-signed certificate, which a proxy can list but which certifies no one else."""
    name = x509.Name.from_rfc4514_string(f"CN=researcher {key.identity.card.signing_key[:16]}")
    certificate = (
        _certificate(name, name, key.private)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
        .sign(key.private, hashes.SHA256())
    )
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def _certificate(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=1),
        now + _LIFE,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
