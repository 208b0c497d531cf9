"""Dummy sites as files."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from trefed.dummy.sites import Tables
from trefed.errors import StudyError
from trefed.formula.inputs import DUMMY
from trefed.whole_files import write_whole


def write_sites(sites: Mapping[str, pl.DataFrame | Tables], folder: Path) -> list[Path]:
    """Write a CSV file, or a folder of them, for each site. Only earlier dummy data is replaced."""
    files, paths = dict[Path, pl.DataFrame](), []
    for site, held in sites.items():
        tables = held if isinstance(held, dict) else {}
        for name in (site, *tables):
            if name.startswith(".") or not name.isprintable() or set(name) & set("/\\:"):
                raise StudyError(f"{name!r} cannot be the name of a file")
        paths.append(folder / (site if tables else f"{site}.csv"))
        files |= {paths[-1] / f"{name}.csv": frame for name, frame in tables.items()}
        files |= {paths[-1]: held} if isinstance(held, pl.DataFrame) else {}
    earlier = sorted(folder.rglob("*"), reverse=True)
    for path in earlier:
        if path.is_symlink() or not (path.is_dir() or _is_dummy(path)):
            raise StudyError(f"{folder} holds {path.name}, which is not dummy data; choose another")
    for path in earlier:
        (path.rmdir if path.is_dir() else path.unlink)()
    for path, frame in files.items():
        write_whole(path, frame.write_csv().encode())
    return paths


def _is_dummy(path: Path) -> bool:
    if path.suffix != ".csv":
        return False
    with path.open("rb") as file:
        return file.readline().rstrip().endswith(DUMMY.encode())
