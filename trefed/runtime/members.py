"""Changing who is in a project, in the coordinator's folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trefed.errors import StudyError, did_you_mean, nearest
from trefed.runtime.project import Cards, Project
from trefed.runtime.project_changes import changes
from trefed.runtime.roles import write_project

_KINDS = {"sites": "site", "researchers": "researcher"}


def add_members(path: Path, cards: Sequence[Path], *, replace: bool) -> tuple[Project, list[str]]:
    """Add or renew members. Only with `replace` does a card take a name from another key."""
    tables = Project.load(path).model_dump()

    def put(table: dict[str, Any], name: str, card: dict[str, Any], source: Path) -> None:
        if table.get(name) and table[name]["signing_key"] != card["signing_key"] and not replace:
            raise StudyError(
                f"{source} gives '{name}' another key than the project does; if you know from "
                "them that they have replaced it, give --replace"
            )
        table[name] = card

    for source in cards:
        given = Cards.load(source).model_dump()
        if given["superlink"] not in (None, tables["superlink"]):
            raise StudyError(f"{source} describes another SuperLink")
        if given["host"]:
            put(tables, "host", given["host"], source)
        for kind in _KINDS:
            for name, card in given[kind].items():
                put(tables[kind], name, card, source)
    return change_project(path, tables)


def remove_member(path: Path, name: str) -> tuple[Project, list[str]]:
    """Remove a site or a researcher, named as NAME, site:NAME or researcher:NAME."""
    tables = Project.load(path).model_dump()
    everyone = [(kind, member) for kind in _KINDS for member in tables[kind]]
    found = [(k, member) for k, member in everyone if name in (member, f"{_KINDS[k]}:{member}")]
    if not found:
        near = nearest(name, (member for _, member in everyone))
        raise StudyError(f"the project has no member '{name}'{did_you_mean(near)}")
    if len(found) > 1:
        raise StudyError(f"two members have that name; say site:{name} or researcher:{name}")
    kind, member = found[0]
    if len(tables[kind]) == 1:
        raise StudyError(f"'{member}' is the project's only {_KINDS[kind]}; add another first")
    del tables[kind][member]
    return change_project(path, tables)


def change_project(path: Path, tables: dict[str, Any]) -> tuple[Project, list[str]]:
    """Write a project in place of the one at a path, and return it with what has changed."""
    before = Project.load(path).model_dump()
    project = Project.checked({k: v for k, v in tables.items() if k != "format"}, "the project")
    write_project(path, project)
    return project, changes(before, project.model_dump())
