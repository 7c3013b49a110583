"""Writing a dataset as references to a destination that a user names.

Each function returns notes for the command to print, such as which programs can read the export. The methods of
`References` with the same names describe the arguments.
"""

import os
from typing import Any

from virtualref.adapters.context import ExportChunks, ZarrFormat
from virtualref.api.dataset_sources import DatasetSource
from virtualref.storage import Options, urls


def to_json(
    dataset: DatasetSource,
    path: urls.PathLike,
    *,
    chunks: ExportChunks = "auto",
    zarr_format: ZarrFormat = None,
    storage_options: Options = None,
) -> list[str]:
    """Write Kerchunk references as a JSON file, and return the notes on it."""
    from virtualref.export import kerchunk

    url, storage = dataset.destination(path, storage_options)
    context = dataset.read_context
    report = kerchunk.to_json(context, url, storage, chunks=chunks, zarr_format=zarr_format)
    return list(report.notes)


def to_parquet(
    dataset: DatasetSource,
    path: urls.PathLike,
    *,
    chunks: ExportChunks = "auto",
    record_size: int = 100_000,
    storage_options: Options = None,
) -> list[str]:
    """Write Kerchunk references as a folder of parquet files, and return the notes on it."""
    from virtualref.export import parquet

    url, storage = dataset.destination(path, storage_options)
    context = dataset.read_context
    report = parquet.to_parquet(context, url, storage, chunks=chunks, record_size=record_size)
    return list(report.notes)


def to_icechunk(
    dataset: DatasetSource, session: Any, *, chunks: ExportChunks = "auto", storage_options: Options = None
) -> list[str]:
    """Write virtual chunks to an Icechunk session, or to the repository at a URL, and return the notes on them."""
    from virtualref.export import icechunk

    context = dataset.read_context
    if isinstance(session, str | os.PathLike):
        url, storage = dataset.destination(session, storage_options)
        report = icechunk.to_repository(context, url, storage, chunks=chunks)
    else:
        report = icechunk.to_icechunk(context, session, chunks=chunks)
    return list(report.notes)
