"""How the axes of an array run through those of a stored array."""

from collections.abc import Sequence
from typing import NamedTuple

NEW = -1  # in `AxisMap.axes`: an axis along which the same stored values repeat


class AxisMap(NamedTuple):
    """A strided view of a stored array, as numpy has them. It transposes, flips, slices, repeats and fixes axes.

    Element `i` along axis `k` is at `start[axes[k]] + i * steps[k]` along the stored axis `axes[k]`. A stored axis
    that is not in `axes` is fixed at its `start`.

    >>> flipped = AxisMap.identity((4, 3)).window(0, 3, -1, 4)
    >>> flipped.window(1, 2, 1, 1).transposed([NEW, 0])  # as stored[None, ::-1, 2]
    AxisMap(shape=(1, 4), axes=(-1, 0), steps=(0, -1), start=(3, 2))
    """

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    steps: tuple[int, ...]  # 0 exactly where the axis is NEW
    start: tuple[int, ...]  # by stored axis

    @classmethod
    def identity(cls, shape: tuple[int, ...]) -> "AxisMap":
        return cls(shape, tuple(range(len(shape))), (1,) * len(shape), (0,) * len(shape))

    def transposed(self, order: Sequence[int]) -> "AxisMap":
        """With these of its axes. NEW adds one of length 1, and one that is left out is fixed at its first index."""
        columns = zip((self.shape, self.axes, self.steps), (1, NEW, 0), strict=True)
        shape, axes, steps = (tuple(new if axis == NEW else old[axis] for axis in order) for old, new in columns)
        return AxisMap(shape, axes, steps, self.start)

    def window(self, axis: int, first: int, step: int, length: int) -> "AxisMap":
        """Along one axis, `length` elements from the `first` on, `step` apart. A step of 0 repeats the first."""
        shape, axes, steps, start = map(list, self)
        if axes[axis] != NEW:
            start[axes[axis]] += first * steps[axis]
            steps[axis] = steps[axis] * step if length > 1 else 1
        shape[axis], axes[axis] = length, axes[axis] if steps[axis] else NEW
        return AxisMap(tuple(shape), tuple(axes), tuple(steps), tuple(start))

    def along(self, stored: Sequence[int], new: int) -> tuple[int, ...]:
        """Something that is given by stored axis, for each of our axes. It is `new` for those that are NEW."""
        return tuple(new if axis == NEW else stored[axis] for axis in self.axes)
