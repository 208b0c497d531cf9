"""An envelope opens for its recipients alone, and only as its sender made it."""

from dataclasses import replace

import pytest

from trefed.privacy import envelope as envelopes
from trefed.privacy.envelope import EnvelopeError, Letter, Post
from trefed.privacy.identity import Identity
from trefed.protocol import Envelope

MEMBERS = {name: Identity.generate() for name in ("host", "a", "b", "c")}
CARDS = {name: identity.card for name, identity in MEMBERS.items()}
POST = {name: Post(name, identity, CARDS) for name, identity in MEMBERS.items()}
SECRET = b"the total is 4512"
SEALED = POST["host"].seal("request", "run", 3, SECRET, ["a", "b"])


def fault(post, sealed, kind="request", **expected):
    with pytest.raises(EnvelopeError) as raised:
        post.open(sealed, kind, **expected)
    return raised.value.fault


def test_each_recipient_opens_it_and_no_one_else():
    for name in "ab":
        assert POST[name].open(SEALED, "request") == Letter("host", "run", 3, SECRET)
    assert SECRET not in SEALED
    assert [fault(POST[name], SEALED) for name in ("c", "host")] == ["misplaced"] * 2
    assert fault(replace(POST["c"], address="a"), SEALED) == "other key"


def test_the_same_content_is_never_sealed_alike():
    again = POST["host"].seal("request", "run", 3, SECRET, ["a", "b"])
    assert Envelope.unpack(again).ciphertext != Envelope.unpack(SEALED).ciphertext


@pytest.mark.parametrize(
    "expected", [{"kind": "reply"}, {"sender": "b"}, {"run": "other"}, {"round": 0}, {"run": ""}]
)
def test_it_does_not_pass_for_another(expected):
    assert fault(POST["a"], SEALED, **expected) == "misplaced"


def test_no_byte_can_be_changed_or_cut():
    for place in range(len(SEALED)):
        changed = bytearray(SEALED)
        changed[place] ^= 1
        assert fault(POST["a"], bytes(changed)) in ("damaged", "unsigned")
        assert fault(POST["a"], SEALED[:place]) == "damaged"


def test_a_stranger_cannot_write_as_a_member():
    stranger = Post("host", Identity.generate(), CARDS)
    assert fault(POST["a"], stranger.seal("request", "run", 3, SECRET, ["a"])) == "unsigned"


@pytest.mark.parametrize(
    "change", [{"sender": "c"}, {"run": "other"}, {"round": 4}, {"kind": "reply"}]
)
def test_what_is_signed_again_under_another_head_does_not_open(change):
    moved = Envelope.unpack(SEALED).model_copy(update=change)
    moved.signature = MEMBERS[moved.sender].sign(envelopes._signed(moved))
    assert fault(POST["a"], moved.pack(), moved.kind) == "other key"
