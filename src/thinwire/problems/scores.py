"""Accuracy and R², from sums that each holder of rows can report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.data.moments import Moments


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
