"""`References`: a virtual dataset, and all that can be made of it."""

import os
import uuid
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, Unpack

from virtualref.adapters.context import ExportChunks, ReadContext, ZarrFormat
from virtualref.adapters.rechunk import file_chunks
from virtualref.api.dataset_sources import DatasetSource
from virtualref.api.forecast import Forecast
from virtualref.api.inputs import Inputs, Sources
from virtualref.errors import UsageError
from virtualref.export.destinations import write_references
from virtualref.formats.pool import Progress
from virtualref.model.virtual import Group
from virtualref.storage import Options, Storage, urls
from virtualref.table.keywords import CombineOptions, OnConflict
from virtualref.table.settings import Settings
from virtualref.views.view import View

if TYPE_CHECKING:
    import xarray as xr
    from zarr.abc.store import Store

    from virtualref.export.materialize import Materialized


class References:
    """Where a dataset's values lie in files that are not copied. Immutable, and picklable.

    `scan`, `combine`, `load` and `Catalog.load` make them. Indexing, `isel`, `sel` and `forecast` make *views*, which
    read a part of another, and can do all that it can but be appended to.
    """

    def __init__(self, content: DatasetSource, tell: Callable[[str], None] | None = None) -> None:
        self._source = content
        self._token = uuid.uuid4().hex
        self._tell = tell

    def __dask_tokenize__(self) -> str:
        return self._token

    def _as_dataset_source(self) -> DatasetSource:
        return self._source

    @property
    def _readable(self) -> ReadContext:
        return self._source.read_context._replace(tell=self._tell)

    @property
    def root(self) -> Group:
        """The tree of virtual arrays."""
        return self._source.root

    @property
    def settings(self) -> Settings | None:
        """How the files were combined; None if they were not."""
        return None if (table := self._source.table()) is None else table.settings

    @property
    def skipped(self) -> dict[str, str]:
        """The datasets that ``on_unsupported="skip"`` left out of any file, and why."""
        return self._source.skipped()

    def append(
        self,
        sources: Sources,
        *,
        on_conflict: OnConflict = "error",
        workers: int | None = None,
        executor: Executor | None = None,
        storage_options: Options = None,
        **settings: Unpack[CombineOptions],
    ) -> "References":
        """These references with more files; see `combine` for the arguments.

        The settings stay as they were, but all except `dim`, `label` and `group` may be added to.
        A known file is passed over unless it has changed.
        """
        storage = self._source.storage if storage_options is None else Storage(storage_options)
        options = (settings, on_conflict, workers, executor)
        table = self._source.table()
        if table is None:  # one after the other, so that these are the first files, and the known ones in a conflict
            table = Inputs(self, storage).combined(None, *options).table()
        return References(Inputs(sources, storage).combined(table, *options))

    def __getitem__(self, names: str | Iterable[str]) -> "References":
        """A view of some variables, with the coordinates along their dimensions. A group's path names all in it."""
        from virtualref.views.select import pick

        return self._viewing(pick(self._source.view_context, names))

    __iter__ = None  # or Python would iterate by calling __getitem__

    def isel(self, indexers: Mapping[str, Any] | None = None, *, drop: bool = False, **named: Any) -> "References":
        """A view by position, as `xarray.Dataset.isel`: a scalar, a slice or a list for each dimension."""
        from virtualref.views.select import isel

        return self._viewing(isel(self._source.view_context, {**(indexers or {}), **named}, drop=drop))

    def sel(
        self,
        indexers: Mapping[str, Any] | None = None,
        *,
        method: str | None = None,
        tolerance: Any = None,
        drop: bool = False,
        **named: Any,
    ) -> "References":
        """A view by label, as `xarray.Dataset.sel`: a scalar, a slice or a list for each dimension.

        Unlike in xarray, a longitude wraps, so -10 finds 350.

        Examples
        --------
        >>> for run in (1, 2):
        ...     xr.Dataset({"t": ("lat", [run, 10 * run])}, {"lat": [60, 50]}, {"release": run}).to_netcdf(f"{run}.nc")
        >>> vr.combine("*.nc").sel(lat=52, method="nearest").to_xarray().t.values
        array([10, 20])
        """
        from virtualref.views.select import sel

        indexers = {**(indexers or {}), **named}
        return self._viewing(sel(self._source.view_context, indexers, drop=drop, method=method, tolerance=tolerance))

    def forecast(
        self, run: str | None = None, lead: str | None = None, *, lead_unit: str | None = None
    ) -> "Forecast[References]":
        """The dataset as runs by lead times, of which `latest`, `at_lead`, `valid_at` and `best` make views.

        Parameters
        ----------
        run, lead
            The dimensions, or their coordinates. Each is found if there is only one choice.
        lead_unit
            Such as ``"h"``, for lead times that are numbers without units.
        """
        from virtualref.forecast.runs import find_runs
        from virtualref.forecast.series import Forecasts

        viewed = self._source.view_context
        return Forecast(Forecasts(viewed, find_runs(viewed, run, lead, lead_unit)), self._viewing)

    def coverage(self) -> "xr.Dataset":
        """For each data variable, along the dimensions that files are combined along: whether a file has it there."""
        from virtualref.views.coverage import coverage

        return coverage(self._source.view_context)

    def _viewing(self, view: View) -> "References":
        references = References(self._source.viewing(view))
        _ = references.root  # so that what cannot be made fails here
        return references

    def to_xarray(self, **keywords: Any) -> "xr.Dataset":
        """Open lazily. Takes the keywords of `xarray.open_dataset`, such as `group`, `chunks` and `decode_cf`.

        ``chunks="file"`` gives dask one chunk for each file.
        """
        import xarray as xr

        if isinstance(chunks := keywords.get("chunks"), str) and chunks == "file":
            arrays = self.root.subgroup(keywords.get("group")).arrays
            chunks = file_chunks({name: self._source.by_file(array) for name, array in arrays.items()})
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The specified chunks separate")  # another variable's files may
                return self.to_xarray(**{**keywords, "chunks": chunks})
        if keywords.get("chunks") is not None and not keywords.get("chunked_array_type") and not find_spec("dask"):
            raise UsageError("chunks= needs dask: install virtualref with its [dask] extra")
        dataset = xr.open_dataset(self, engine="virtualref", **keywords)  # type: ignore[arg-type]
        if keywords.get("chunks") is None or self._source.reopener() is not None:
            return dataset
        from virtualref.adapters.xarray import chunk_by_block

        lazy = xr.open_dataset(self, engine="virtualref", **{**keywords, "chunks": None, "cache": False})  # type: ignore[arg-type]
        return chunk_by_block(lazy, dataset)

    def _open_group(self, group: str | None, **decoding: Any) -> "xr.Dataset":
        from virtualref.adapters.xarray import open_group

        return open_group(self.root.subgroup(group), self._source.reader, self._source.reopener(), **decoding)

    def to_dict(self, *, chunks: ExportChunks = "auto", zarr_format: ZarrFormat = None) -> dict[str, Any]:
        """Kerchunk version 1 references.

        Parameters
        ----------
        chunks
            ``"native"`` gives one reference for each stored chunk, which stock fsspec and zarr read.
            ``"file"`` makes each file one chunk of each data variable, read by `virtualref.codec.HDF5File`.
            ``"auto"`` picks for each variable.
        zarr_format
            2 or 3. By default 2, unless a rectilinear grid needs 3.

        Raises
        ------
        ExportError
            If references cannot express the dataset exactly.
        """
        from virtualref.export.kerchunk import to_dict

        return to_dict(self._readable, chunks=chunks, zarr_format=zarr_format)

    def to_json(
        self,
        path: urls.PathLike,
        *,
        chunks: ExportChunks = "auto",
        zarr_format: ZarrFormat = None,
        storage_options: Options = None,
    ) -> None:
        """Write `to_dict` as a file, which appears whole or not at all."""
        write_references(
            *self._source.destination(path, storage_options), self.to_dict(chunks=chunks, zarr_format=zarr_format)
        )

    def to_parquet(
        self,
        path: urls.PathLike,
        *,
        chunks: ExportChunks = "auto",
        record_size: int = 100_000,
        storage_options: Options = None,
    ) -> None:
        """Write references as a folder that fsspec reads lazily, `record_size` to a file. It knows only Zarr v2."""
        from virtualref.export.parquet import to_parquet

        to_parquet(
            self._readable, *self._source.destination(path, storage_options), chunks=chunks, record_size=record_size
        )

    def to_icechunk(self, session: Any, *, chunks: ExportChunks = "auto", storage_options: Options = None) -> None:
        """Write virtual chunks, each with its source's stamp, to Icechunk.

        `session` is a writable session, which the caller commits; or a repository's path or URL, and then the
        repository is made if need be, and the commit too.
        """
        from virtualref.export.icechunk import to_icechunk, to_repository

        if isinstance(session, str | os.PathLike):
            to_repository(self._readable, *self._source.destination(session, storage_options), chunks=chunks)
        else:
            to_icechunk(self._readable, session, chunks=chunks)

    def to_store(self, *, chunks: Mapping[str, int] | Literal["file"] | None = None) -> "Store":
        """A read-only, picklable Zarr store that presents the dataset in any chunking.

        Parameters
        ----------
        chunks
            A length by dimension: -1 is the whole dimension, and one left out keeps the first file's stored
            length. ``"file"`` makes each file one chunk.
        """
        from virtualref.adapters.zarr_store import to_store

        return to_store(self._readable, chunks=chunks)

    def materialize(
        self,
        path: urls.PathLike,
        *,
        chunks: Mapping[str, int] | None = None,
        shards: Mapping[str, int] | None = None,
        compressor: Any = "zstd",
        max_memory: int | str = "1GB",
        progress: Progress | None = None,
        allow_loss: bool = False,
        storage_options: Options = None,
    ) -> "Materialized":
        """Write a real Zarr v3 copy. Run again, it writes only the shards that are missing or out of date.

        Parameters
        ----------
        chunks, shards
            Lengths by dimension, as for `to_store`. A dimension left out of `shards` has one chunk to a shard.
        compressor
            A name such as ``"zstd"``, a zarr codec, or None.
        max_memory
            The most memory to use, in bytes or as text. It is refused at once if the chunks cannot fit.
        progress
            Called with how many shards are done, and of how many.
        allow_loss
            Delete values from an earlier copy even if their sources can no longer be read, or are of another dataset.

        Raises
        ------
        ExportError
            If the path holds anything but a copy, or the update could lose values. The copy is then left as it was.
        """
        from virtualref.api.present_files import known_files
        from virtualref.export.materialize import materialize

        url, storage = self._source.destination(path, storage_options)
        return materialize(
            self._readable,
            url,
            storage,
            chunks=chunks,
            shards=shards,
            compressor=compressor,
            max_memory=max_memory,
            progress=progress,
            known=known_files(self._source),
            allow_loss=allow_loss,
        )

    def to_netcdf(
        self,
        path: urls.PathLike,
        *,
        chunks: Mapping[str, int] | None = None,
        complevel: int = 4,
        max_memory: int | str = "1GB",
        progress: Progress | None = None,
        allow_loss: bool = False,
        storage_options: Options = None,
    ) -> None:
        """Write a real netCDF4 copy, which appears whole or not at all.

        Parameters
        ----------
        chunks
            Lengths by dimension, as for `to_store`. By default they are like the files' own.
        complevel
            Of deflate, from 1 to 9. With 0 nothing is compressed.
        max_memory
            As for `materialize`.
        progress
            Called with how many chunks are done, and of how many.
        allow_loss
            Replace a data file at `path` even if it may hold the only copy of some values.
        """
        from virtualref.api.present_files import known_files
        from virtualref.export.netcdf import to_netcdf

        url, storage = self._source.destination(path, storage_options)
        to_netcdf(
            self._readable,
            url,
            storage,
            chunks=chunks,
            complevel=complevel,
            max_memory=max_memory,
            progress=progress,
            known=known_files(self._source),
            allow_loss=allow_loss,
        )

    def info(self) -> dict[str, Any]:
        """Dimensions, variables, the label range, and each distinct layout with its file count, as JSON data."""
        return self._source.summary().to_dict()

    def __repr__(self) -> str:
        return self._source.summary().text("virtualref.References", brief=True)

    def _repr_html_(self) -> str:
        from virtualref.forecast.releases import draw_releases_as_html

        return self._source.summary().html("virtualref.References") + draw_releases_as_html(self._source.view_context)
