"""A problem as those know it who do not have all its rows."""

from thinwire.arrays import Array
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
