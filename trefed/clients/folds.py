"""Dealing a site's people into folds for cross-validation."""

from dataclasses import replace

import numpy as np

from trefed.arrays import Integers
from trefed.clients.cells import term_cells
from trefed.clients.declaration import Cells
from trefed.data.design import blocks
from trefed.data.rows import Rows
from trefed.formula.terms import Term


def deal(rows: Rows, folds: int, seed: int) -> Integers:
    """Give each row its person's fold, from 0. Folds differ in size by at most one person.

    The order of the rows makes no difference.
    """
    ids, person = np.unique(
        rows.positions if rows.people is None else rows.people, return_inverse=True
    )
    rng = np.random.default_rng([seed, len(ids)])
    return np.asarray((rng.permutation(len(ids))[person] + rng.integers(folds)) % folds)


def fold_cells(rows: Rows, runs: list[slice], terms: list[Term], enough: int) -> list[Cells]:
    """Count the people in each fold, and in each term's cells within it."""
    parts = [rows.take(run) for run in runs]
    sizes = [part.count_people(np.ones(len(part), bool)) for part in parts]
    found = [Cells("the folds", np.array(sizes))]
    for term in terms:
        cells = [term_cells(part, term, enough) for part in parts]
        people = np.stack([each.people for each in cells])
        found.append(replace(cells[0], subject=f"{cells[0].subject} within a fold", people=people))
    return found


def blocks_within(run: slice) -> list[slice]:
    """Cut a run of rows into blocks."""
    parts = blocks(run.stop - run.start)
    return [slice(run.start + part.start, run.start + part.stop) for part in parts]
