"""The first page: what waits, from whom, since when, and whether its run is alive."""

from starlette.responses import Response

from trefed.console.visit import Visit
from trefed.site.desk import Queued

_LOOK_AGAIN_AFTER = 15


def show(visit: Visit) -> Response:
    """List the items. Those that need only someone else's approval come last."""
    me, search = visit.session.checker.name, visit.search.casefold()

    def mentions(one: Queued) -> bool:
        words = f"{one.kind} {one.researcher or ''} {one.analysis}".casefold()
        return search in words or search == str(one.number) or one.run.startswith(search)

    found = sorted(filter(mentions, visit.queue.waiting), key=lambda one: me in _voters(one))
    paging = visit.paging(len(found))
    response = visit.page(
        "queue.html",
        items=found[paging.first : paging.first + paging.size],
        paging=paging,
        tended=visit.checking.desk.note("tended"),
    )
    if not visit.queue.waiting:
        response.headers["Refresh"] = f"{_LOOK_AGAIN_AFTER}; url=/?watching"
    return response


def _voters(one: Queued) -> list[str]:
    return [vote.by for vote in one.votes]
