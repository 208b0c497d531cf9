"""What a file says that it holds. Anyone may read that, so it names nothing in the study."""

from trefed.protocol import Reply, Request

STUDY = ["A study, signed by its researcher: the questions to ask, and no data."]
STOP = ["The researcher's call to stop the run, and nothing else."]
RESULTS = ["The study's results, as the release gate and any sign-off let them out."]
UNFINISHED = ["Why the run has halted, and the results of any analyses that had been released."]
UNMASKED_SUMS = "Sums over the site's rows, NOT MASKED: the host reads this site's own."
_MASKED_SUMS = "Sums over the site's rows, masked so that only the total of all sites can be read."


def of_request(request: Request) -> list[str]:
    """List what a request brings into a TRE."""
    tasks = request.tasks.values()
    held = {
        "A study, signed by its researcher.": request.open,
        "Each site's public key for this run.": request.greetings,
        "Questions that the study implies, with values pooled over the sites.": any(
            task.asks or task.naming for task in tasks
        ),
        "A model that the study has released.": any(task.predictors for task in tasks),
        "The sites' masked counts, for the small-cell rules.": any(task.relay for task in tasks),
        "The release gate's ruling.": any(task.ruling or task.blurring for task in tasks),
        "Finished tables, for sign-off.": any(task.finished for task in tasks),
    }
    return [*(words for words, is_held in held.items() if is_held), "No code, and no one's row."]


def of_reply(reply: Reply, *, masked: bool) -> list[str]:
    """List what a reply takes out of a TRE."""
    parts = reply.parts.values()
    held = {
        "The site's public key for this run.": reply.greeting,
        "The types of the study's columns, and the names of their common levels.": any(
            part.offers for part in parts
        ),
        _MASKED_SUMS if masked else UNMASKED_SUMS: any(part.share for part in parts),
        "Masked figures for the disclosure rules and the release gate.": any(
            part.sealed or part.measured or part.tried or part.tokens or part.consent
            for part in parts
        ),
        "A refusal, which names a rule and holds no data.": reply.refused
        or any(part.refused for part in parts),
    }
    listed = [words for words, is_held in held.items() if is_held]
    return [
        *(listed or ["The site's word that the study may go on."]),
        "No one's row. Nothing in it awaits the site's output checker.",
    ]
