"""The standing approvals in force, and the withdrawal of one."""

from starlette.responses import Response

from trefed.console.visit import Visit
from trefed.errors import TrefedError


def show(visit: Visit, fault: TrefedError | None = None) -> Response:
    """List them, without any that wait only for the node to take in their withdrawal."""
    votes = visit.checking.desk.votes().values()
    ended = {vote.item for vote in votes if vote.choice == "withdraw"}
    granted = [one for one in visit.overview.granted if one.item not in ended]
    return visit.page("standing.html", 400 if fault else 200, granted=granted, fault=fault)


def withdraw(visit: Visit) -> Response:
    """End one."""
    try:
        visit.checking.withdraw(visit.session.checker, visit.number, visit.form.get("why", ""))
    except TrefedError as error:
        return show(visit, error)
    return visit.done("The standing approval is withdrawn.", "/standing")
