"""How the axes of an array run through those of a stored array."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

NEW = -1  # in `AxisMap.axes`: an axis along which the same stored values repeat


class AxisMap(NamedTuple):
    """A strided view of a stored array, as numpy has them. It transposes, flips, slices, repeats and fixes axes.

    Element `i` along axis `k` is at `start[axes[k]] + i * steps[k]` along the stored axis `axes[k]`. A stored axis
    that is not in `axes` is fixed at its `start`. A view may also list the positions along an axis, in `picks`.

    >>> flipped = AxisMap.identity((4, 3)).window(0, 3, -1, 4)
    >>> flipped.window(1, 2, 1, 1).transposed([NEW, 0])  # as stored[None, ::-1, 2]
    AxisMap(shape=(1, 4), axes=(-1, 0), steps=(0, -1), start=(3, 2), picks=())
    >>> flipped.taking(0, (0, 3, 1)).positions(0)
    (3, 0, 2)
    """

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    steps: tuple[int, ...]  # 0 exactly where the axis is NEW
    start: tuple[int, ...]  # by stored axis
    picks: tuple[tuple[int, tuple[int, ...]], ...] = ()  # stored axes, each with positions that have no even step

    @classmethod
    def identity(cls, shape: tuple[int, ...]) -> "AxisMap":
        return cls(shape, tuple(range(len(shape))), (1,) * len(shape), (0,) * len(shape))

    def transposed(self, order: Sequence[int]) -> "AxisMap":
        """With these of its axes. NEW adds one of length 1, and one that is left out is fixed at its first index."""
        columns = zip((self.shape, self.axes, self.steps), (1, NEW, 0), strict=True)
        shape, axes, steps = (tuple(new if axis == NEW else old[axis] for axis in order) for old, new in columns)
        return AxisMap(shape, axes, steps, self.start, tuple(one for one in self.picks if one[0] in axes))

    def window(self, axis: int, first: int, step: int, length: int) -> "AxisMap":
        """Along one axis, `length` elements from the `first` on, `step` apart. A step of 0 repeats the first."""
        if self.picks and axis in self.listed_axes:
            return self.taking(axis, [first + at * step for at in range(length)])
        shape, axes, steps, start = map(list, self[:4])
        if axes[axis] != NEW:
            start[axes[axis]] += first * steps[axis]
            steps[axis] = steps[axis] * step if length > 1 else 1
        shape[axis] = length
        axes[axis] = axes[axis] if steps[axis] else NEW
        return AxisMap(tuple(shape), tuple(axes), tuple(steps), tuple(start), self.picks)

    def taking(self, axis: int, indices: Sequence[int]) -> "AxisMap":
        """Along one axis, one or more elements in any order."""
        if self.axes[axis] == NEW:
            return self.window(axis, 0, 0, len(indices))
        if isinstance(indices, range) and axis not in self.listed_axes:
            return self.window(axis, indices.start, indices.step, len(indices))
        stored = self.axes[axis]
        positions = tuple(map(self.positions(axis).__getitem__, indices))
        steps = {after - before for before, after in pairwise(positions)} or {1}
        start = _with(self.start, stored, positions[0])
        others = tuple(one for one in self.picks if one[0] != stored)
        plain = AxisMap(_with(self.shape, axis, len(positions)), self.axes, _with(self.steps, axis, 1), start, others)
        if len(steps) == 1:
            return plain.window(axis, 0, steps.pop(), len(positions))
        return plain._replace(picks=(*others, (stored, positions)))

    @property
    def listed_axes(self) -> list[int]:
        """Those of ours that are in `picks`."""
        return [self.axes.index(stored) for stored, _ in self.picks]

    def positions(self, axis: int) -> Sequence[int]:
        """In the stored array, of the elements along one of our axes that is not NEW."""
        start = self.start[self.axes[axis]]
        step = self.steps[axis]
        return dict(self.picks).get(self.axes[axis]) or range(start, start + step * self.shape[axis], step)

    def along(self, stored: Sequence[int], new: int) -> tuple[int, ...]:
        """Something that is given by stored axis, for each of our axes. It is `new` for those that are NEW."""
        return tuple(new if axis == NEW else stored[axis] for axis in self.axes)


def _with(values: tuple[int, ...], at: int, value: int) -> tuple[int, ...]:
    return (*values[:at], value, *values[at + 1 :])
