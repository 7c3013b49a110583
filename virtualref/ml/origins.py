"""A table of window starts, whose other columns are labels."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from virtualref.errors import UsageError, explain
from virtualref.model.chunks import Ints
from virtualref.storage import Storage, urls

Origins: TypeAlias = pd.DataFrame | pa.Table | Mapping[str, Any] | str | os.PathLike
Columns = dict[str, np.ndarray]


def read_columns(origins: Origins, storage: Storage) -> Columns:
    if isinstance(origins, str | os.PathLike):
        origins = _read_parquet(urls.normalize(origins), storage)
    if isinstance(origins, pa.Table | pa.RecordBatch):
        origins = origins.to_pandas()
    if isinstance(origins, pd.DataFrame):
        named = [name for name in origins.index.names if name is not None and name not in origins.columns]
        origins = origins.reset_index(named) if named else origins
    elif not isinstance(origins, Mapping):
        raise UsageError(
            f"`origins` is a {type(origins).__name__}. Pass a DataFrame, a pyarrow table, a dict of columns "
            "or the path of a parquet file."
        )
    try:
        columns = {name: np.array(column) for name, column in origins.items()}
    except ValueError as error:
        raise UsageError(f"a column of `origins` is not an array: {error}") from error
    shapes = {name: column.shape[:1] for name, column in columns.items()}
    if len(set(shapes.values())) > 1 or () in shapes.values():
        raise UsageError(f"the columns of `origins` must be sequences of one length, and their shapes are {shapes}")
    # torch collates Python's strings, but not numpy's.
    return {name: column.astype(object) if column.dtype.kind in "SU" else column for name, column in columns.items()}


def _read_parquet(url: str, storage: Storage) -> pa.Table:
    try:
        return pq.read_table(url if urls.is_local(url) else pa.BufferReader(storage.read(url)))
    except (OSError, pa.ArrowException) as error:
        raise UsageError(f"cannot read `origins` from {url}: {explain(error)}. Pass a parquet file.") from error


def parse_starts(columns: Columns, size: Mapping[str, int], lengths: Mapping[str, int]) -> Ints:
    """As (windows, dimensions). A dimension that the window spans whole needs no column."""
    if missing := [dim for dim in size if dim not in columns and size[dim] < lengths[dim]]:
        raise UsageError(
            f"`origins` has no column for {missing}; it has {list(columns)}. Add where each window starts."
        )
    starts = np.zeros((len(next(iter(columns.values()), ())), len(size)), np.int64)
    for axis, dim in enumerate(size):
        column = columns.get(dim, starts[:, axis])
        last = lengths[dim] - size[dim]
        if column.ndim != 1 or (len(column) and column.dtype.kind not in "iuf"):
            raise UsageError(
                f"column {dim!r} of `origins` holds {column.dtype} values. Pass integer positions, not labels: "
                f"refs.to_xarray().indexes[{dim!r}].get_indexer(labels) gives them."
            )
        if (wrong := ~((column >= 0) & (column <= last) & (column == np.floor(column)))).any():
            row = int(wrong.argmax())
            raise UsageError(
                f"row {row} of `origins` starts at {dim}={column[row]}, but a window of {size[dim]} fits only at "
                f"the positions 0 to {last}. Correct the row, or leave it out."
            )
        starts[:, axis] = column
    return starts
