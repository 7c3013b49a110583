"""`References`: a virtual dataset, and all that can be made of it."""

import os
import uuid
from collections.abc import Mapping
from concurrent.futures import Executor
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, Unpack

from virtualref.api.content import Content
from virtualref.api.inputs import Inputs, Sources
from virtualref.concat.settings import CombineOptions, OnConflict, Settings
from virtualref.errors import UsageError
from virtualref.export.destinations import check_apart, write_references
from virtualref.formats.pool import Progress
from virtualref.model.virtual import Group
from virtualref.storage import Options, Storage, urls
from virtualref.views.readable import ExportChunks, Readable, ZarrFormat

if TYPE_CHECKING:
    import xarray as xr
    from zarr.abc.store import Store

    from virtualref.export.materialize import Materialized


class References:
    """Where a dataset's values lie in files that are not copied. Immutable, and picklable.

    `scan`, `combine`, `load` and `Catalog.load` make them.
    """

    def __init__(self, content: Content) -> None:
        self._content, self._token = content, uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    def _as_content(self) -> Content:
        return self._content

    @property
    def _readable(self) -> Readable:
        return self._content.readable

    @property
    def root(self) -> Group:
        """The tree of virtual arrays."""
        return self._content.root

    @property
    def settings(self) -> Settings | None:
        """How the files were combined; None if they were not."""
        return None if (table := self._content.table()) is None else table.settings

    @property
    def skipped(self) -> dict[str, str]:
        """The datasets that ``on_unsupported="skip"`` left out of any file, and why."""
        return self._content.skipped()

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
        storage = self._content.storage if storage_options is None else Storage(storage_options)
        options, table = (settings, on_conflict, workers, executor), self._content.table()
        if table is None:  # one after the other, so that these are the first files, and the known ones in a conflict
            table = Inputs(self, storage).combined(None, *options).table()
        return References(Inputs(sources, storage).combined(table, *options))

    def to_xarray(self, **keywords: Any) -> "xr.Dataset":
        """Open lazily. Takes the keywords of `xarray.open_dataset`, such as `group`, `chunks` and `decode_cf`."""
        import xarray as xr

        if keywords.get("chunks") is not None and not keywords.get("chunked_array_type") and not find_spec("dask"):
            raise UsageError("chunks= needs dask: install virtualref with its [dask] extra")
        dataset = xr.open_dataset(self, engine="virtualref", **keywords)  # type: ignore[arg-type]
        if keywords.get("chunks") is None or self._content.reopener() is not None:
            return dataset
        from virtualref.views.xarray import chunk_by_block

        lazy = xr.open_dataset(self, engine="virtualref", **{**keywords, "chunks": None, "cache": False})  # type: ignore[arg-type]
        return chunk_by_block(lazy, dataset)

    def _open_group(self, group: str | None, **decoding: Any) -> "xr.Dataset":
        from virtualref.views.xarray import open_group

        return open_group(self.root.subgroup(group), self._readable.reader, self._content.reopener(), **decoding)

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
        write_references(*self._output(path, storage_options), self.to_dict(chunks=chunks, zarr_format=zarr_format))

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

        to_parquet(self._readable, *self._output(path, storage_options), chunks=chunks, record_size=record_size)

    def to_icechunk(self, session: Any, *, chunks: ExportChunks = "auto", storage_options: Options = None) -> None:
        """Write virtual chunks, each with its source's stamp, to Icechunk.

        `session` is a writable session, which the caller commits; or a repository's path or URL, and then the
        repository is made if need be, and the commit too.
        """
        from virtualref.export.icechunk import to_icechunk, to_repository

        if isinstance(session, str | os.PathLike):
            to_repository(self._readable, *self._output(session, storage_options), chunks=chunks)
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
        from virtualref.views.zarr_store import to_store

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
        """
        from virtualref.export.materialize import materialize

        url, storage = self._output(path, storage_options)
        return materialize(self._readable, url, storage, chunks, shards, compressor, max_memory, progress)

    def _output(self, path: urls.PathLike, storage_options: Options) -> tuple[str, Storage]:
        """Where an export is written, and by default with the options of the data. It must be no source's place."""

        url = urls.normalize(path)
        check_apart(url, self._content.urls())
        return url, self._content.storage if storage_options is None else Storage(storage_options)

    def info(self) -> dict[str, Any]:
        """Dimensions, variables, the label range, and each distinct layout with its file count, as JSON data."""
        return self._content.summary().to_dict()

    def __repr__(self) -> str:
        return self._content.summary().text("virtualref.References", brief=True)

    def _repr_html_(self) -> str:
        return self._content.summary().html("virtualref.References")
