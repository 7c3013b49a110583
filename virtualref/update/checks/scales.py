"""The widest `tolerance` that can be advised. It holds for all static floats, so it must be tiny for each of them."""

import math
from collections.abc import Iterable

import numpy as np

from virtualref.model.dimensions import is_index
from virtualref.table.schema import VariableSchema

_SHARE_OF_STEP = 0.05
_SHARE_OF_VALUE = 1e-3
_MOST_FOR_ONE_VALUE = 0.1  # a single level, for example, does not show how near the next level is


def harmless_tolerance(path: str, variable: VariableSchema, blocks: Iterable[np.ndarray]) -> float:
    """Return the widest tolerance that hides only rounding in a variable, given all its values in `blocks`."""
    low = math.inf
    high = -math.inf
    finest_step = math.inf
    for block in blocks:
        values = block[np.isfinite(block)].astype(np.float64)
        low = float(values.min(initial=low))
        high = float(values.max(initial=high))
        if is_index(path, variable):
            finest_step = float(np.diff(np.unique(values)).min(initial=finest_step))
    if low > high:  # it has only missing values, which no tolerance makes equal to other values
        return math.inf
    if low == high:
        return min(_SHARE_OF_VALUE * (abs(low) or 1), _MOST_FOR_ONE_VALUE)
    if variable.role == "data":
        return _SHARE_OF_VALUE * (high - low)
    mean_step = (high - low) / max(max(variable.shape) - 1, 1)
    return _SHARE_OF_STEP * min(finest_step, mean_step)
