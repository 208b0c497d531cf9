"""The host: whoever runs a project's Strategies and its release gate, and so reads the totals."""

import json
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from trefed import __version__
from trefed.analyses import parse_study
from trefed.errors import FederationError, Refusal, StudyError
from trefed.options.study import Study
from trefed.privacy.approval import check_signature
from trefed.privacy.envelope import HOST, EnvelopeError, Post, researcher_address
from trefed.runtime.keys import HOST_KEY, Key
from trefed.runtime.project import Project
from trefed.runtime.submission import STUDY, Submission
from trefed.strategies.loop.study_run import Journal
from trefed.strategies.loop.study_strategy import Deployment


@dataclass(frozen=True)
class Host:
    """It believes its own project.toml, and nothing that only the SuperLink vouches for.

    Its `folder` is that of project.toml.
    """

    project: Project
    key: Key
    folder: Path = Path()

    @classmethod
    def load(cls, project: Path, key: Path | None = None) -> Self:
        """Read the project and the host's key, which defaults to host.key beside it."""
        read = Project.load(project)
        card, key = read.named_host(), key or project.with_name(HOST_KEY)
        host = cls(read, Key.load(key), project.absolute().parent)
        if card.signing_key != host.key.identity.card.signing_key:
            raise StudyError(f"{project} lists another key for the host than {key}")
        return host

    @cached_property
    def post(self) -> Post:
        """Its end of every exchange."""
        return self.project.post(HOST, self.key)

    def admit(self, sealed: bytes) -> Submission:
        """Open a study that a listed researcher sealed and signed. The sites judge its expiry.

        An error is for no one researcher, so its words are fit for anyone to read.
        """
        try:
            letter = self.post.open(sealed, STUDY)
            submission = Submission.unpack(letter.content)
        except EnvelopeError as error:
            raise FederationError(f"the host cannot open the study: {error}") from None
        except ValueError:
            raise FederationError(
                f"the host runs only a study sent by `trefed run` of trefed {__version__}"
            ) from None
        if submission.version != __version__:
            raise FederationError(
                f"the coordinator runs trefed {__version__}, and the study came from trefed "
                f"{submission.version}"
            )
        project, author = self.project, researcher_address(submission.researcher)
        try:
            check_signature(submission.run, submission.opening, project.sites, project.researchers)
        except Refusal:
            raise FederationError(
                "the host finds that the researcher's signature does not match: their "
                "project.toml files list different sites or keys"
            ) from None
        # The run's id rests on `reply_key`, so no one can claim another's journal.
        own_key = bytes.fromhex(self.post.cards[author].exchange_key)
        if (letter.sender, letter.run, submission.reply_key) != (author, submission.run, own_key):
            raise FederationError("the host takes a study only from the researcher who signed it")
        return submission

    def study(self, submission: Submission) -> Study:
        """Return the study that was submitted."""
        return parse_study(json.loads(submission.opening.study))

    def deployment(self, submission: Submission, journal: Journal | None = None) -> Deployment:
        """Return what a `StudyStrategy` needs to run a submission on the project's nodes."""
        nodes = {card.node_pem: site for site, card in self.project.connected.items()}
        opening, patience = submission.opening, submission.patience
        return Deployment(submission.run, opening, nodes, patience, journal, self.post)

    def tell(self, submission: Submission, kind: str, content: bytes) -> bytes:
        """Compress and seal something for a run's researcher alone, who opens it with `told`."""
        to = researcher_address(submission.researcher)
        return self.post.seal(kind, submission.run, 0, zlib.compress(content, 1), [to])
