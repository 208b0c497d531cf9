"""Counts that the sites pool among themselves, through a coordinator that cannot read them."""

from collections.abc import Mapping, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from trefed.errors import AnalysisError, Reason, Refusal
from trefed.privacy.hashing import derive, digest
from trefed.privacy.identity import Card, Identity
from trefed.privacy.masking import Totals
from trefed.protocol import Sealed, Share

BAD_RELAY = Reason("bad_relay", "the relayed counts are not those of every site for this round")

# Each key encrypts one message.
_NONCE = bytes(12)


def seal(share: Share, site: str, identity: Identity, group_key: bytes, question: bytes) -> Sealed:
    """Encrypt and sign masked counts."""
    ciphertext = _cipher(group_key, question, site).encrypt(_NONCE, share.pack(), None)
    signature = identity.sign(digest("sealed", question, site, ciphertext))
    return Sealed(site=site, ciphertext=ciphertext, signature=signature)


def unseal(
    relay: Sequence[Sealed], roster: Mapping[str, Card], group_key: bytes, question: bytes
) -> Totals:
    """Add up every site's counts, refusing any that are missing, forged or from another round."""
    if [sealed.site for sealed in relay] != sorted(roster):
        raise Refusal(BAD_RELAY)
    shares = []
    try:
        for sealed in relay:
            signed = digest("sealed", question, sealed.site, sealed.ciphertext)
            if not roster[sealed.site].signed(sealed.signature, signed):
                raise Refusal(BAD_RELAY)
            cipher = _cipher(group_key, question, sealed.site)
            shares.append(Share.unpack(cipher.decrypt(_NONCE, sealed.ciphertext, None)))
        return Totals.of(shares)
    except (InvalidTag, AnalysisError):
        raise Refusal(BAD_RELAY) from None


def _cipher(group_key: bytes, question: bytes, site: str) -> AESGCM:
    return AESGCM(derive(group_key, "sealed", question, site))
