"""Kerchunk references as the folder of parquet files that fsspec's ReferenceFileSystem reads lazily.

`.zmetadata` holds all Zarr v2 metadata. Chunk n of an array, in C order, is row ``n % record_size`` of
``<array>/refs.<n // record_size>.parq``.
"""

import base64
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from virtualref.adapters.context import ExportChunks, ReadContext
from virtualref.errors import ExportError, UsageError, explain, is_integer
from virtualref.export.kerchunk import checked_evidence
from virtualref.export.manifest.choice import plan_export
from virtualref.export.manifest.plan import ArrayPlan, ChunkRanges
from virtualref.kerchunk.evidence import KEY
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
_WRITING: dict[str, Any] = {
    "compression": "zstd",
    "write_statistics": ["offset", "size"],
    "use_dictionary": ["path"],
    "row_group_size": 16_384,
    "data_page_size": 1 << 30,
    "dictionary_pagesize_limit": 1 << 30,
}


def to_parquet(
    readable: ReadContext, url: str, storage: Storage, *, chunks: ExportChunks = "auto", record_size: int = 100_000
) -> None:
    """All of it is made in a temporary folder first, so that a failure leaves an earlier export as it was."""
    if not is_integer(record_size) or not 0 < record_size <= MAX_RECORD_SIZE:
        raise UsageError(f"record_size must be a whole number from 1 to {MAX_RECORD_SIZE}, not {record_size!r}")
    export = plan_export(readable, chunks, 2, instead="The parquet layout knows only v2: use to_json or to_icechunk.")
    for path, plan in export.plans.items():
        if "/.z" in f"/{path}":
            raise ExportError(f"cannot export {path!r} as parquet: fsspec takes that name for metadata. Use to_json.")
        if math.prod(plan.grid.counts) > MAX_RECORDS * record_size:
            raise ExportError(
                f"cannot export {path!r} as parquet: its {math.prod(plan.grid.counts)} chunks would take more than "
                f"{MAX_RECORDS} files. Pass a larger record_size, or use to_json, which lists only written chunks."
            )
    evidence = checked_evidence(export, readable)
    index = {"metadata": dict(export.documents()), "record_size": int(record_size), "zarr_consolidated_format": 1}
    if evidence:
        index[KEY] = evidence
    try:
        with replacing(storage, url, _replaced(url, storage), last=_INDEX) as folder:
            for path, plan in export.plans.items():
                for number, record in enumerate(_records(plan, int(record_size))):
                    with storage.writing(urls.join(folder, f"{path}/refs.{number}.parq")) as file:
                        pq.write_table(record, file, **_WRITING)
            storage.write(urls.join(folder, _INDEX), metadata.encode(index))
    except OSError as error:
        raise ExportError(f"cannot write {url}: {explain(error)}. Choose another path.") from error


def _replaced(url: str, storage: Storage) -> list[str]:
    """The files of an earlier export. Raises ExportError if the folder holds anything else."""
    try:
        listing = storage.list(url, recursive=True)
    except FileNotFoundError:
        return []
    folders = {key[: slash.start()] for key in listing for slash in re.finditer("/", key)}  # objects may mark them
    keys = [key for key, stamp in listing.items() if stamp is not None and (stamp.size or key not in folders)]
    for key in keys:
        if not (_is_index(storage.read(urls.join(url, key))) if key == _INDEX else _OWN_FILE.fullmatch(key)):
            raise ExportError(
                f"cannot write {url}: it holds {key!r}, which is no part of a parquet reference set. "
                "Choose a new or empty folder."
            )
    return keys


def _is_index(data: bytes) -> bool:
    try:
        return {"record_size", "metadata"} <= json.loads(data).keys()
    except (ValueError, AttributeError):
        return False


def _records(plan: ArrayPlan, record_size: int) -> Iterator[pa.Table]:
    """Each has `record_size` rows, the last one too, as Kerchunk needs to append to it."""
    stop = -(-math.prod(plan.grid.counts) // record_size) * record_size
    step = max(_ROWS_AT_ONCE // record_size, 1) * record_size
    for start in range(0, stop, step):
        values, which, offset, size = _rows(plan, start, min(start + step, stop))
        paths = pa.array([value if isinstance(value, str) else None for value in values], pa.string())
        raws = pa.array([value if isinstance(value, bytes) else None for value in values], pa.binary())
        for at in range(0, len(which), record_size):
            some = slice(at, at + record_size)
            yield pa.table([paths.take(which[some]), offset[some], size[some], raws.take(which[some])], schema=_SCHEMA)


def _rows(
    plan: ArrayPlan, start: int, stop: int
) -> tuple[list[str | bytes | None], np.ndarray, np.ndarray, np.ndarray]:
    """Chunks `start` to `stop`: the distinct URLs and inlined values, which of them each has, offsets and sizes."""
    steps = np.array(strides(plan.grid.counts), np.int64)
    rows = None
    if len(steps):
        length = int(np.ravel(plan.grid.lengths[0])[0])
        stride = int(steps[0])
        rows = range(start // stride * length, min(-(-stop // stride) * length, plan.array.shape[0]))
    values: dict[str | bytes | None, int] = {None: 0}
    which, offset, size = np.zeros((3, stop - start), np.int64)
    for some in plan.chunks(rows):
        numbers = some.cells @ steps - start
        inside = (numbers >= 0) & (numbers < stop - start)
        if not inside.any():
            continue
        value: str | bytes
        if isinstance(some, ChunkRanges):
            value = some.url
            offset[numbers[inside]] = some.offset[inside]
            size[numbers[inside]] = some.nbytes[inside]
        else:  # fsspec decodes any value with this prefix
            value = b"base64:" + base64.b64encode(some.data) if some.data.startswith(b"base64:") else some.data
        which[numbers[inside]] = values.setdefault(value, len(values))
    return list(values), which, offset, size
