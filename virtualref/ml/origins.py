"""Reading `origins`: a table that says where each window starts, and whose other columns are labels."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from virtualref.errors import Remedy, UsageError, Wording, code_of, explain, remedies_of
from virtualref.ml.arguments import argument_error
from virtualref.model.chunks import Ints
from virtualref.storage import Storage, urls

Origins: TypeAlias = pd.DataFrame | pa.Table | Mapping[str, Any] | str | os.PathLike
Columns = dict[str, np.ndarray]


def read_columns(origins: Origins, storage: Storage) -> Columns:
    """Return the columns of any form of `origins` as numpy arrays of one length. A named index is a column too."""
    if isinstance(origins, str | os.PathLike):
        origins = _read_parquet(urls.normalize(origins), storage)
    if isinstance(origins, pa.Table | pa.RecordBatch):
        origins = origins.to_pandas()
    if isinstance(origins, pd.DataFrame):
        named = [name for name in origins.index.names if name is not None and name not in origins.columns]
        origins = origins.reset_index(named) if named else origins
    elif not isinstance(origins, Mapping):
        raise argument_error(
            "origins",
            f"`origins` is a {type(origins).__name__}.",
            "Pass a DataFrame, a pyarrow table, a dict of columns or the path of a parquet file.",
        )
    try:
        columns = {name: np.array(column) for name, column in origins.items()}
    except ValueError as error:
        raise UsageError(
            f"a column of `origins` is not an array: {explain(error)}", facts={"option": "origins"}
        ) from error
    shapes = {name: column.shape[:1] for name, column in columns.items()}
    if len(set(shapes.values())) > 1 or () in shapes.values():
        raise UsageError(
            f"the columns of `origins` must be sequences of one length, and their shapes are {shapes}.",
            facts={"option": "origins"},
        )
    # torch collates Python's strings, but not numpy's.
    return {name: column.astype(object) if column.dtype.kind in "SU" else column for name, column in columns.items()}


def _read_parquet(url: str, storage: Storage) -> pa.Table:
    """Read the table in a parquet file. Raise UsageError if that fails."""
    try:
        return pq.read_table(url if urls.is_local(url) else pa.BufferReader(storage.read(url)))
    except (OSError, pa.ArrowException) as error:
        raise UsageError(
            Wording(f"cannot read `origins` from {url}: ", explain(error), "."),
            code=code_of(error, "invalid-argument"),
            facts={"option": "origins", "url": url},
            remedies=remedies_of(error) or [Remedy("Pass a parquet file.")],
        ) from error


def parse_starts(columns: Columns, size: Mapping[str, int], lengths: Mapping[str, int]) -> Ints:
    """Check where the windows start, and return that with a row for each window and a column for each dimension.

    A dimension that the windows span whole needs no column in `columns`.
    """
    if missing := [dim for dim in size if dim not in columns and size[dim] < lengths[dim]]:
        cause = f"`origins` has no column for {missing}; it has {list(columns)}."
        raise argument_error("origins", cause, "Add columns that say where each window starts.")
    row_count = len(next(iter(columns.values()), ()))
    starts = np.zeros((row_count, len(size)), np.int64)
    for axis, dim in enumerate(size):
        column = columns.get(dim, starts[:, axis])
        if column.ndim != 1 or (len(column) and column.dtype.kind not in "iuf"):
            raise argument_error(
                "origins",
                f"column {dim!r} of `origins` holds {column.dtype} values.",
                f"Pass integer positions, not labels. "
                f"refs.to_xarray().indexes[{dim!r}].get_indexer(labels) gives them.",
            )
        last = lengths[dim] - size[dim]
        is_valid = (column >= 0) & (column <= last) & (column == np.floor(column))
        if not is_valid.all():
            row = int(is_valid.argmin())
            raise argument_error(
                "origins",
                f"row {row} of `origins` starts at {dim}={column[row]}, but a window of {size[dim]} fits only at "
                f"the positions 0 to {last}.",
                "Correct the row, or leave it out.",
            )
        starts[:, axis] = column
    return starts
