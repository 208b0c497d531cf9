"""Accepting an extract: from then on a site reads that dataset only as it was accepted."""

import time
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from trefed.arrays import Integers
from trefed.data.dataset import Dataset
from trefed.errors import Refusal, StudyError, did_you_mean, nearest
from trefed.privacy.sketches import Sketcher
from trefed.runtime.site_file import SiteSettings
from trefed.site.audit import Audit
from trefed.site.facts import ACCEPTED_AT, EXTRACT, Facts
from trefed.site.history import History

_SAMPLE = 256


@dataclass(frozen=True)
class Extract:
    """`sample` holds keyed hashes of a few people's ids, to be looked for in the next extract."""

    digest: str
    rows: int
    columns: list[str]
    sample: list[int]


def accept_extract(site_file: Path, name: str | None, *, by: str, new_ids: bool) -> list[str]:
    """Check a dataset as it now is, pin it, and return how it differs from the last one."""
    settings = SiteSettings.load(site_file)
    name = _dataset_name(settings, name)
    store = settings.state_folder(site_file).open_to_answer()
    with closing(store.connection):
        with store.transaction():
            secret, last = History(store).secret, Facts(store).get(EXTRACT.format(name))
        dataset = settings.datasets[name].open(site_file.absolute().parent)
        try:
            table, hashes = dataset.table, _hashed_ids(dataset, secret)
            now = Extract(
                table.fingerprint.hex(), table.height, table.names, hashes[:_SAMPLE].tolist()
            )
        except Refusal as refusal:
            raise StudyError(f"dataset '{name}' cannot be accepted: {refusal}") from None
        notes = [f"Dataset '{name}' has {now.rows:,} rows and {len(now.columns):,} columns."]
        if last:
            before = Extract(**last)
            notes += _differences(before, now)
            if before.sample:
                share = float(np.isin(before.sample, hashes).mean())
                if share < 0.5 and not new_ids:
                    raise StudyError(
                        f"only about {share:.0%} of the last extract's people have the same id in "
                        "this one. The site knows people by id, so it could not tell that a new "
                        "result differs from an old one by a few of them. Ask for the earlier ids, "
                        "or give --new-ids"
                    )
                notes.append(f"About {share:.0%} of the last extract's people are in it.")
        with store.transaction():
            Facts(store).put(EXTRACT.format(name), asdict(now))
            Facts(store).put(ACCEPTED_AT, time.time())
            summary = f"{by} accepted an extract of dataset {name}"
            Audit(store).add(
                "decision", summary, by=by, dataset=name, extract=now.digest, new_ids=new_ids
            )
    return notes


def _dataset_name(settings: SiteSettings, asked: str | None) -> str:
    if asked is None and len(settings.datasets) > 1:
        raise StudyError(f"name one with --dataset: {', '.join(settings.datasets)}")
    if asked is not None and asked not in settings.datasets:
        near = did_you_mean(nearest(asked, settings.datasets))
        raise StudyError(f"the site has no dataset '{asked}'{near}")
    return asked or next(iter(settings.datasets))


def _hashed_ids(dataset: Dataset, secret: bytes) -> Integers:
    """Hash ids as the history does, so that those which match here match there."""
    if dataset.person is None or not dataset.table.height:
        return np.zeros(0, np.int64)
    dataset.people(dataset.person)
    placed = Sketcher.of_ids(secret, dataset.table.column(dataset.person).unique())
    return np.sort(placed.places.astype(np.int64) << 32 | placed.weights.view(np.uint32))


def _differences(before: Extract, now: Extract) -> list[str]:
    notes = [f"The last extract had {before.rows:,} rows."]
    for words, these, those in (("New", now, before), ("Lost", before, now)):
        if names := [name for name in these.columns if name not in those.columns]:
            notes.append(f"{words} columns: {', '.join(names)}.")
    return notes
