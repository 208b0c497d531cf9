"""The pooled half of the differencing rule: pairs of row sets that are close at a site.

Each site lists the pairs that differ there by fewer people than the highest threshold, with that
number masked. The masks of a pair cancel only if every site lists it. A site that knows the older
set's analysis, and does not list the pair, clears it: the sets are far apart there, or it never
answered on the older one. If a site does not know that analysis yet, the others judge alone.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from trefed.errors import Reason
from trefed.privacy.checks import Verdict, finding
from trefed.privacy.hashing import derive
from trefed.protocol import Packed

_ONE_COHORT = (
    "; put both on one cohort, with the same `where` and with the columns of both listed under "
    "[cohort] complete = [...]"
)
CLOSE_COHORTS = Reason(
    "close_cohorts",
    "the rows of {subject} differ by only a few people, whom subtraction would expose (the "
    "differencing rule)" + _ONE_COHORT,
)
CLOSE_TO_EARLIER = Reason(
    "close_to_earlier",
    "{subject} and the rows of an earlier analysis differ by only a few people, whom subtraction "
    "would expose (the differencing rule); use exactly the earlier rows, or rows that differ from "
    "them by at least min_count people. To put two models on one cohort, list the columns of both "
    "under [cohort] complete = [...] before running either",
)
CLOSE_GROUPS = Reason(
    "close_groups",
    "{subject} differ by only a few people, whom subtraction would expose (the differencing "
    "rule); use the same definition for both, or move them further apart",
)

PAIR_BYTES = 16


class Pair(Packed):
    """Two close sets. With `hides`, those sums are withheld and there is no finding.

    It does not count if the pair that `unless` names is of equal sets.
    """

    id: bytes
    owner: bytes
    people: int
    code: str = ""
    subject: str = ""
    hides: list[str] = []
    unless: bytes = b""


class MaskedPairs(Packed):
    """What one site tells the others. `owners` are the analyses that it knows."""

    ids: list[bytes] = []
    people: bytes = b""
    owners: list[bytes] = []


class DifferenceCheck(Packed):
    """No pair differs by 1 to `min_count` - 1 people over all the sites."""

    pairs: list[Pair]
    min_count: int

    def passes_alone(self) -> bool:
        """Tell whether this site's part is safe whatever the other sites hold."""
        return not self._close()

    def masked(
        self, site: str, pair_keys: Mapping[str, bytes], question: bytes, owners: list[bytes]
    ) -> MaskedPairs:
        """Mask each pair's count with the encryption of its id."""
        ids = [pair.id for pair in self.pairs]
        people = np.array([pair.people for pair in self.pairs], "<i8")
        for peer, pair_key in pair_keys.items() if ids else ():
            cipher = Cipher(algorithms.AES256(derive(pair_key, "pairs", question)), modes.ECB())
            masks = np.frombuffer(cipher.encryptor().update(b"".join(ids)), "<i8")[::2]
            people = people + masks if site < peer else people - masks
        return MaskedPairs(ids=ids, people=people.tobytes(), owners=owners)

    def judge(self, everyone: Sequence[MaskedPairs] = ()) -> Verdict:
        """Apply the rule to what every site said, or else to this site alone."""
        counts = [
            dict(zip(told.ids, np.frombuffer(told.people, "<i8").tolist(), strict=True))
            for told in everyone
        ]
        owners = [set(told.owners) for told in everyone]
        own = {pair.id: pair.people for pair in self.pairs}

        def pooled(name: bytes) -> int | None:
            known = [listed.get(name) for listed in counts or [own]]
            return None if None in known else sum(filter(None, known)) % 2**64

        verdict = Verdict()
        for pair in self._close():
            people = pooled(pair.id) or pair.people
            is_cleared = any(
                pair.id not in listed and pair.owner in known
                for listed, known in zip(counts, owners, strict=True)
            )
            if is_cleared or people >= self.min_count or pooled(pair.unless) == 0:
                continue
            verdict.hidden |= dict.fromkeys(pair.hides, np.array(True))
            if not pair.hides:
                reason = next(r for r in _REASONS if r.code == pair.code)
                verdict.findings.append(
                    finding(reason, pair.subject, f"people in one set only: {people}")
                )
        return verdict

    def _close(self) -> list[Pair]:
        return [pair for pair in self.pairs if 0 < pair.people < self.min_count]


_REASONS = (CLOSE_COHORTS, CLOSE_TO_EARLIER, CLOSE_GROUPS)
