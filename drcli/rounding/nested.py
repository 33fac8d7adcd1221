"""The exact methods: for a matrix with nested groups, and any sums that form two nested chains."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from drcli.arrays import Array, Coordinates
from drcli.binding.job import Progress
from drcli.rounding import margins
from drcli.rounding.entries import Entries, listed_entries
from drcli.rounding.families import Arranged, Hierarchies, arrange, hierarchies_of
from drcli.rounding.output_type import OutputType, choose
from drcli.rounding.problem import Problem
from drcli.rounding.settings import DrawSettings
from drcli.rounding.survey import require_finite, survey
from drcli.sums import Grouping, Sums


class NestedSolver:
    """`plan` is for tests: see dr_plan."""

    def __init__(
        self,
        problem: Problem,
        settings: DrawSettings,
        progress: Progress | None = None,
        plan: Mapping[str, int] | None = None,
    ) -> None:
        self._settings, self._shape = settings, problem.entries.values.shape
        self.arranged = _arranged(problem, settings)
        options = (problem.step, problem.tolerance, problem.threads, progress, plan)
        self.surveyed, self.set_aside = survey(self.arranged, *options)
        require_finite(self.surveyed, problem.entries)
        self.survey = self.surveyed.survey
        values, long_integers = problem.entries.values, self.set_aside is not None
        least, most = self.survey.least, self.survey.most
        if long_integers:
            least, most = int(values.min()), int(values.max())
        self.type: OutputType = choose(
            settings.dtype, problem.step, least, most, values.dtype, long_integers
        )

    def draw(self, first: int, count: int, progress: Progress | None) -> tuple[Array, Any]:
        """Draws × the shape of the problem's entries, and their dr_outcome."""
        settings, output = self._settings, self._new_output(count)
        key, limits = (settings.seed, settings.stream, first), self.type.limits
        if settings.method == "gandhi":
            from drcli.rounding.gandhi import round_problem

            outcome = round_problem(self.surveyed, output, limits, key, progress)
        else:
            outcome = self.surveyed.round(
                output, limits, settings.method, key, progress, measures=settings.measure
            )
        if outcome.overflowed:
            raise self.type.too_small()
        if self.set_aside is not None:
            output = output.view(self.set_aside.dtype.newbyteorder("=")) + self.set_aside
        if self.arranged.undo:
            output = self.arranged.undo(output)
        return output.reshape(count, *self._shape), outcome

    def _new_output(self, count: int) -> Array:
        (rows, cols), groups = self.arranged.entries.values.shape, self.arranged.groups
        if groups and groups.transposed:  # so that it is in the input's order once transposed back
            return np.empty((count, cols, rows), self.type.written).transpose(0, 2, 1)
        return np.empty((count, rows, cols), self.type.written)


def _arranged(problem: Problem, settings: DrawSettings) -> Arranged:
    entries = problem.entries
    if not settings.keeps_sums or not entries.values.size:
        hierarchies: Hierarchies = ([], [])
    elif problem.is_matrix:
        hierarchies = hierarchies_of(problem.tensor)
    else:
        assert problem.chains
        entries, hierarchies = _as_matrix(problem, problem.chains)
    return arrange(entries, hierarchies, listed=settings.method in ("closest", "gandhi"))


def _as_matrix(problem: Problem, chains: margins.Chains) -> tuple[Entries, Hierarchies]:
    """The smallest sums of one chain become rows, the other's columns, and the rest groups."""
    values = problem.values
    if isinstance(values, Coordinates):
        coords = values.coords
    else:
        coords = tuple(np.indices(values.shape).reshape(values.ndim, -1))
    (rows, row_groups), (cols, col_groups) = (_leaves(chain, coords) for chain in chains)
    shape = (int(rows.max()) + 1, int(cols.max()) + 1)
    matrix = Coordinates((rows, cols), problem.entries.values.ravel(), shape)
    return listed_entries(matrix, shape), (row_groups, col_groups)


def _leaves(chain: list[Sums], coords: tuple[Array, ...]) -> tuple[Array, list[Grouping]]:
    """Each entry's smallest sum, and the groupings of those by the wider sums."""
    leaves = np.zeros(len(coords[0]), np.int64)
    wider: list[Array] = []
    for sums in reversed(chain):
        # Entries in no sum of this family form one more within each wider sum.
        own = sums.members(coords)[0] + 1
        keys, narrower = np.unique_inverse(leaves * (int(own.max()) + 1) + own)
        parents = keys // (int(own.max()) + 1)
        wider = [*(codes[parents] for codes in wider), parents] if parents.any() else []
        leaves = narrower
    return leaves, [Grouping(0, "sums", int(codes.max()) + 1, codes) for codes in wider]
