"""Hypothesis strategies for what `isel` takes."""

import numpy as np
import xarray as xr
from hypothesis import strategies as st


@st.composite
def selections(draw, sizes):
    """Integers, slices, lists and pointwise arrays, mixed."""
    key, points = {}, draw(st.sampled_from([(1,), (5,), (2, 3)]))
    for dim, length in sizes.items():
        index = st.integers(-length, length - 1)
        kind = draw(st.sampled_from(["all", "integer", "slice", "slice", "list", "points"]))
        if kind == "integer":
            key[dim] = draw(index)
        elif kind == "slice":
            key[dim] = draw(
                st.slices(length).filter(lambda part, n=length: (part.step or 1) > 0 or len(range(n)[part]))
            )
        elif kind == "list":
            key[dim] = draw(st.lists(index, min_size=1, max_size=6))
        elif kind == "points":
            count = int(np.prod(points))
            values = np.reshape(draw(st.lists(index, min_size=count, max_size=count)), points)
            key[dim] = xr.DataArray(values, dims=[f"point_{axis}" for axis in range(len(points))])
    return key
