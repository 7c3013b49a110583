"""Finding the labels that a user names in a drop on an axis of the dataset."""

import datetime as dt
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from virtualref.errors import Remedy, UsageError, Wording, explain
from virtualref.model.labels import format_key, parse_label
from virtualref.table.axes import Axis

if TYPE_CHECKING:
    import pandas as pd

_EARLIEST_DATE = dt.datetime(1678, 1, 1)  # that pandas can hold in nanoseconds


class _LabelPosition(NamedTuple):
    """Where a label is on an axis, or where it would be inserted."""

    position: int
    is_present: bool


class LabelLookup:
    """Finds a user's labels along one combine dimension. Under label="index", the labels are positions."""

    def __init__(self, axis: Axis, dim: str) -> None:
        self._axis = axis
        self._dim = dim
        self._index = _decode_labels(axis)

    def positions_of(self, labels: Any) -> list[int]:
        """Return the positions of one label, or of several. Raise UsageError for a label that is not on the axis."""
        labels = getattr(labels, "values", labels)  # it may be an xarray or a pandas object
        is_scalar = (
            not isinstance(labels, Iterable) or isinstance(labels, str | bytes) or getattr(labels, "ndim", 1) == 0
        )
        positions = []
        if is_scalar:
            labels = [labels]
        for label in labels:
            location = self._locate(label)
            if not location.is_present:
                raise self._unknown_label_error(label)
            positions.append(location.position)
        return positions

    def count_below(self, label: object) -> int:
        """Return how many labels of the axis are lower than a label, which need not be on the axis itself."""
        return self._locate(label).position

    def count_older_than(self, seconds: float) -> int:
        """Return how many labels, which must be dates, lie more than some seconds in the past."""
        now = dt.datetime.now(dt.UTC).replace(tzinfo=None)
        age = min(dt.timedelta(seconds=seconds), now - _EARLIEST_DATE)
        return self.count_below((now - age).isoformat())

    def _locate(self, value: object) -> _LabelPosition:
        """Return where a user's label is or would be. Raise UsageError if it is not of the axis's kind."""
        try:
            label = parse_label(value, self._index)
            if self._index.dtype.kind in "iuf":
                label = _snap_to_key(label, self._axis)
            position = int(self._index.searchsorted(label))
        except (ValueError, TypeError, OverflowError) as error:
            kind = self._axis.type or "positions"
            raise UsageError(
                Wording(f"{value!r} is not a label of {self._dim!r}, which holds {kind}: ", explain(error), "."),
                facts={"dimension": self._dim, "label": str(value)},
            ) from error
        return _LabelPosition(position, is_present=position < len(self._index) and self._index[position] == label)

    def _unknown_label_error(self, label: object) -> UsageError:
        """Return the error for a label that no file has."""
        axis = self._axis
        if axis.type:
            span = f"{format_key(axis.keys[0], axis.type)} to {format_key(axis.keys[-1], axis.type)}"
        else:
            span = f"0 to {len(axis.keys) - 1}"
        return UsageError(
            f"no file holds {self._dim}={label}, so nothing was dropped.",
            code="unknown-label",
            facts={"dimension": self._dim, "label": str(label)},
            remedies=[Remedy(f"Name one of the dataset's labels, which run from {span}.")],
        )


def _decode_labels(axis: Axis) -> "pd.Index":
    """Return the labels of an axis as the user knows them."""
    import pandas as pd
    import xarray as xr

    if axis.type is None:
        return pd.RangeIndex(len(axis.keys))
    if axis.type.time_units is None:
        return pd.Index(axis.keys)
    times = axis.type.time_units.finest.times(axis.keys)
    return xr.CFTimeIndex(times) if times.dtype == object else pd.Index(times)


def _snap_to_key(number: Any, axis: Axis) -> Any:
    """Return the key of an axis that a typed number means, if they differ only by rounding, or else the number."""
    if axis.rounding:
        nearest = axis.keys[np.abs(axis.keys - number).argmin()]
        return nearest if abs(nearest - number) <= axis.rounding else number
    if not axis.widths:
        return number
    # A float32 label is shown, and so typed, as 0.1, but its key is that number as float32 has it.
    roundings = [float(np.array(number, f"f{width}")) for width in axis.widths]
    return next((key for key in roundings if key in axis.keys), roundings[0])
