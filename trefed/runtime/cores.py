"""How simulated sites share one machine."""

import os

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores_each(sites: int) -> int:
    """Return how many threads a site's process may use. Any more would spin against the others'."""
    return max(CORES // sites, 1)
