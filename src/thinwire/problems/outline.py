"""A problem as those know it who do not have all its rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.data.moments import Moments
from thinwire.errors import InputError
from thinwire.problems.base import Batch, Problem, Selection


class Outline(Problem):
    """Its shape is known, and nothing can be computed."""

    name = "remote"

    def batch(self, selection: Selection) -> Batch:
        raise self._elsewhere()

    def loss(self, x: Array) -> Array:
        raise self._elsewhere()

    def gradient(self, x: Array) -> Array:
        raise self._elsewhere()

    def _elsewhere(self) -> InputError:
        return InputError("That needs all rows in one process, and this problem's are spread out.")


def pooled_scores(tallies: Sequence[Mapping[str, Mapping[str, Any]]]) -> dict[str, Array]:
    """The scores of all rows, from each holder's `Problem.tallies`."""
    scores = {}
    for name in dict.fromkeys(name for own in tallies for name in own):
        parts = [own[name] for own in tallies if name in own]
        mean = sum(np.array(own["total"]) for own in parts) / sum(own["rows"] for own in parts)
        if name.endswith("r2"):
            moments = [own["targets"] for own in parts]
            mean = 1 - mean / (Moments.merge(moments).deviation[0] ** 2 or np.nan)
        scores[name] = np.asarray(mean)
    return scores
