"""Kerchunk references as the folder of parquet files that fsspec's ReferenceFileSystem reads lazily.

`.zmetadata` holds all Zarr v2 metadata. Chunk n of an array, in C order, is row ``n % record_size`` of
``<array>/refs.<n // record_size>.parq``.
"""

import base64
import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from virtualref.adapters.context import ExportChunks, ReadContext
from virtualref.errors import ExportError, Remedy, UsageError, Wording, is_integer, option_name
from virtualref.export.kerchunk import checked_evidence
from virtualref.export.manifest.choice import plan_export
from virtualref.export.manifest.plan import ArrayPlan, ChunkRanges
from virtualref.export.remedies import CHOOSE_ANOTHER_PATH, TO_ICECHUNK, TO_JSON, destination_error, write_error
from virtualref.export.report import ExportReport
from virtualref.kerchunk.evidence import KEY
from virtualref.model.chunks import Ints
from virtualref.model.grid import strides
from virtualref.storage import Storage, urls
from virtualref.storage.folders import replacing
from virtualref.zarr_spec import metadata

MAX_RECORDS = 1_000_000  # of one array
MAX_RECORD_SIZE = 10_000_000
_ROWS_AT_ONCE = 500_000
_INDEX = ".zmetadata"
_OWN_FILE = re.compile(r"(.+/)?(refs\.\d+\.parq|\.[0-9a-f]{32}\.tmp(/.+)?)")  # a record, or what a killed write leaves
_SCHEMA = pa.schema(
    [
        ("path", pa.string()),
        pa.field("offset", pa.int64(), nullable=False),
        pa.field("size", pa.int64(), nullable=False),
        ("raw", pa.binary()),
    ]
)
# fsspec reads with fastparquet. That takes an integer column without statistics for one of floats, and fails on
# some columns of several pages, so each row group is kept to one page (pyarrow starts another at 20,000 rows).
_WRITE_OPTIONS: dict[str, Any] = {
    "compression": "zstd",
    "write_statistics": ["offset", "size"],
    "use_dictionary": ["path"],
    "row_group_size": 16_384,
    "data_page_size": 1 << 30,
    "dictionary_pagesize_limit": 1 << 30,
}


class _Rows(NamedTuple):
    """The references of consecutive chunks, as columns."""

    targets: list[str | bytes | None]  # the distinct URLs and inlined values. None stands for an unwritten chunk
    target: Ints  # for each chunk, its position in `targets`
    offset: Ints
    size: Ints


def to_parquet(
    context: ReadContext, url: str, storage: Storage, *, chunks: ExportChunks = "auto", record_size: int = 100_000
) -> ExportReport:
    """Write a dataset as a folder of parquet files, each with `record_size` references.

    The files are written to a temporary folder first, so that a failure leaves an earlier export as it was.
    """
    if not is_integer(record_size) or not 0 < record_size <= MAX_RECORD_SIZE:
        problem = f" must be a whole number from 1 to {MAX_RECORD_SIZE}, not {record_size!r}."
        raise UsageError(Wording(option_name("record_size"), problem), facts={"option": "record_size"})
    use_v3 = Remedy("Export with ", TO_JSON, " or ", TO_ICECHUNK, ", because the parquet layout has only Zarr v2.")
    export = plan_export(context, chunks, 2, v3_remedy=use_v3)
    for path, plan in export.plans.items():
        _check_fits_layout(path, plan, record_size)
    evidence = checked_evidence(export, context)
    index = {"metadata": dict(export.documents()), "record_size": int(record_size), "zarr_consolidated_format": 1}
    if evidence:
        index[KEY] = evidence
    try:
        with replacing(storage, url, _earlier_files(url, storage), last=_INDEX) as folder:
            for path, plan in export.plans.items():
                for number, record in enumerate(_records(plan, int(record_size))):
                    with storage.writing(urls.join(folder, f"{path}/refs.{number}.parq")) as file:
                        pq.write_table(record, file, **_WRITE_OPTIONS)
            storage.write(urls.join(folder, _INDEX), metadata.encode(index))
    except OSError as error:
        raise write_error(url, error, CHOOSE_ANOTHER_PATH) from error
    return ExportReport(notes=(export.describe_readers(in_icechunk=False),))


def _check_fits_layout(path: str, plan: ArrayPlan, record_size: int) -> None:
    """Raise ExportError if an array's name, or the number of its chunks, does not suit the parquet layout."""
    if "/.z" in f"/{path}":
        raise ExportError(
            f"cannot export {path!r} as parquet: fsspec takes that name for metadata.",
            facts={"variable": path},
            remedies=[Remedy("Export with ", TO_JSON, ".")],
        )
    chunk_count = math.prod(plan.grid.counts)
    if chunk_count > MAX_RECORDS * record_size:
        raise ExportError(
            f"cannot export {path!r} as parquet: its {chunk_count} chunks would take more than {MAX_RECORDS} files.",
            code="limit-exceeded",
            facts={"variable": path},
            remedies=[
                Remedy("Pass a larger ", option_name("record_size"), "."),
                Remedy("Export with ", TO_JSON, ", which lists only the chunks that were written."),
            ],
        )


def _earlier_files(url: str, storage: Storage) -> list[str]:
    """Return the keys of an earlier export in a folder. Raise ExportError if the folder holds anything else."""
    try:
        listing = storage.list(url, recursive=True)
    except FileNotFoundError:
        return []
    # An object store may mark a folder with an empty object of its name.
    folders = {key[: slash.start()] for key in listing for slash in re.finditer("/", key)}
    keys = [key for key, stamp in listing.items() if stamp is not None and (stamp.size or key not in folders)]
    for key in keys:
        if key == _INDEX and _is_index(storage.read(urls.join(url, key))):
            continue
        if not _OWN_FILE.fullmatch(key):
            problem = f"it holds {key!r}, which is no part of a parquet reference set"
            raise destination_error(url, problem, Remedy("Choose a new or empty folder."))
    return keys


def _is_index(data: bytes) -> bool:
    """Return whether the contents of a `.zmetadata` file are those of a parquet reference set."""
    try:
        return {"record_size", "metadata"} <= json.loads(data).keys()
    except (ValueError, AttributeError):
        return False


def _records(plan: ArrayPlan, record_size: int) -> Iterator[pa.Table]:
    """Yield the table for each parquet file of an array.

    Each table has `record_size` rows. The last is padded to that length, because Kerchunk needs that to append to it.
    """
    record_count = -(-math.prod(plan.grid.counts) // record_size)
    stop = record_count * record_size
    step = max(_ROWS_AT_ONCE // record_size, 1) * record_size
    for start in range(0, stop, step):
        rows = _rows(plan, start, min(start + step, stop))
        paths = pa.array([target if isinstance(target, str) else None for target in rows.targets], pa.string())
        raws = pa.array([target if isinstance(target, bytes) else None for target in rows.targets], pa.binary())
        for first in range(0, len(rows.target), record_size):
            record = slice(first, first + record_size)
            target = rows.target[record]
            columns = [paths.take(target), rows.offset[record], rows.size[record], raws.take(target)]
            yield pa.table(columns, schema=_SCHEMA)


def _rows(plan: ArrayPlan, start: int, stop: int) -> _Rows:
    """Return the references of an array's chunks from number `start` up to number `stop`, counted in C order."""
    grid_strides = np.array(strides(plan.grid.counts), np.int64)
    leading_indices = None
    if len(grid_strides):
        chunk_length = int(np.ravel(plan.grid.lengths[0])[0])
        stride = int(grid_strides[0])
        first_index = start // stride * chunk_length
        stop_index = -(-stop // stride) * chunk_length
        leading_indices = range(first_index, min(stop_index, plan.array.shape[0]))
    targets: dict[str | bytes | None, int] = {None: 0}
    target_numbers, offset, size = np.zeros((3, stop - start), np.int64)
    for chunks in plan.chunks(leading_indices):
        numbers = chunks.cells @ grid_strides - start
        inside = (numbers >= 0) & (numbers < stop - start)
        if not inside.any():
            continue
        target: str | bytes
        if isinstance(chunks, ChunkRanges):
            target = chunks.url
            offset[numbers[inside]] = chunks.offset[inside]
            size[numbers[inside]] = chunks.nbytes[inside]
        elif chunks.data.startswith(b"base64:"):  # fsspec decodes any value with this prefix
            target = b"base64:" + base64.b64encode(chunks.data)
        else:
            target = chunks.data
        target_numbers[numbers[inside]] = targets.setdefault(target, len(targets))
    return _Rows(targets=list(targets), target=target_numbers, offset=offset, size=size)
