"""`References`: a virtual dataset, and all that can be made of it."""

import os
import uuid
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack

from virtualref.api.summary import Summary
from virtualref.catalog.packs import PACKS
from virtualref.catalog.versions import HINT, VERSIONS
from virtualref.concat.append.arrival import Incoming, departures
from virtualref.concat.append.update import resettled
from virtualref.concat.assemble import Assembly, first_files
from virtualref.concat.settings import CombineOptions, OnConflict, Settings
from virtualref.concat.table import FileTable
from virtualref.errors import UsageError
from virtualref.formats import reader_for
from virtualref.formats.pool import Progress
from virtualref.kerchunk.imported import Imported
from virtualref.kerchunk.rescan import Rescanner
from virtualref.kerchunk.split import Digests, by_file, split
from virtualref.model.stored import Scan
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.storage import Options, Storage, urls
from virtualref.views.readable import ExportChunks, Readable, ZarrFormat

if TYPE_CHECKING:
    import xarray as xr
    from zarr.abc.store import Store

    from virtualref.api.inputs import Sources
    from virtualref.export.materialize import Materialized
    from virtualref.views.xarray import Reopen

T = TypeVar("T")


class References:
    """Where a dataset's values lie in files that are not copied. Immutable, and picklable.

    `scan`, `combine`, `load` and `Catalog.load` make them.
    """

    def __init__(
        self,
        content: Scan | FileTable | Imported,
        storage: Storage,
        reopen: "Reopen | None" = None,
        *,
        catalog: str = "",
    ) -> None:
        self._content, self._storage, self._catalog = content, storage, catalog
        # One chunk table spans all the files of an imported array, so dask's tasks share it and do not each carry it.
        self._reopen = content.array if isinstance(content, Imported) else reopen
        self._token = uuid.uuid4().hex

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("_content", "_storage", "_catalog", "_reopen", "_token")}

    def __dask_tokenize__(self) -> str:
        return self._token

    @cached_property
    def root(self) -> Group:
        """The tree of virtual arrays."""
        content = self._content
        if isinstance(content, Imported):
            return content.root
        return Assembly(content).group() if isinstance(content, FileTable) else Group.of_scan(content)

    @cached_property
    def _readable(self) -> Readable:
        content, storage = self._content, self._storage
        digests = Digests(content, reader_for(storage)) if isinstance(content, Imported) else None
        reader = reader_for(storage, digests)
        return Readable(self.root, reader, storage, partial(_scanned, content, Rescanner(storage, reader), reader))

    def _through(self, storage: Storage) -> "References":
        return References(self._content, storage, self._reopen, catalog=self._catalog)

    @property
    def settings(self) -> Settings | None:
        """How the files were combined; None if they were not."""
        return self._content.settings if isinstance(self._content, FileTable) else None

    @property
    def skipped(self) -> dict[str, str]:
        """The datasets that ``on_unsupported="skip"`` left out of any file, and why."""
        content = self._content
        if not isinstance(content, FileTable):
            return dict(getattr(content, "skipped", {}))
        return {
            path: why
            for number in first_files(content, content.active)
            for path, why in content.schema(number).skipped.items()
        }

    def append(
        self,
        sources: "Sources",
        *,
        on_conflict: OnConflict = "error",
        workers: int | None = None,
        executor: Executor | None = None,
        storage_options: Options = None,
        **settings: Unpack[CombineOptions],
    ) -> "References":
        """These references with more files; see `combine` for the arguments.

        The settings stay as they were, but `expand`, `identical`, `ragged` and `drop_variables` may be added to.
        A known file is passed over unless it has changed.
        """
        from virtualref.api.inputs import combined, source_list

        storage = self._storage if storage_options is None else Storage(storage_options)
        options: dict[str, Any] = {"on_conflict": on_conflict, "workers": workers, "executor": executor}
        if not isinstance(self._content, FileTable):
            # One after the other, so that these count as the first files and as the holders in a conflict.
            return combined(None, [self], storage, settings, **options).append(sources, **options)
        table = resettled(self._content, self._content.settings.updated(settings), reader_for(storage))
        return combined(table, source_list(sources), storage, settings, **options)

    def _provide(self, settings: Settings) -> Iterable[Incoming]:
        """These references as one scan for each file, to go into an archive."""
        if isinstance(self._content, Imported):
            return split(self._content, settings, self._readable.reader)
        return departures(self._content) if isinstance(self._content, FileTable) else [Incoming(self._content)]

    def to_xarray(self, **keywords: Any) -> "xr.Dataset":
        """Open lazily. Takes the keywords of `xarray.open_dataset`, such as `group`, `chunks` and `decode_cf`."""
        import xarray as xr

        if keywords.get("chunks") is not None and not keywords.get("chunked_array_type") and not find_spec("dask"):
            raise UsageError("chunks= needs dask: install virtualref with its [dask] extra")
        dataset = xr.open_dataset(self, engine="virtualref", **keywords)  # type: ignore[arg-type]
        if keywords.get("chunks") is None or self._reopen is not None:
            return dataset
        from virtualref.views.xarray import chunk_by_block

        lazy = xr.open_dataset(self, engine="virtualref", **{**keywords, "chunks": None, "cache": False})  # type: ignore[arg-type]
        return chunk_by_block(lazy, dataset)

    def _open_group(self, group: str | None, **decoding: Any) -> "xr.Dataset":
        from virtualref.views.xarray import open_group

        return open_group(self.root.subgroup(group), self._readable.reader, self._reopen, **decoding)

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
        from virtualref.export.kerchunk import to_json

        url, storage = self._output(path, storage_options)
        to_json(self._readable, url, storage, chunks=chunks, zarr_format=zarr_format)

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

        url, storage = self._output(path, storage_options)
        to_parquet(self._readable, url, storage, chunks=chunks, record_size=record_size)

    def to_icechunk(self, session: Any, *, chunks: ExportChunks = "auto", storage_options: Options = None) -> None:
        """Write virtual chunks, each with its source's stamp, to Icechunk.

        `session` is a writable session, which the caller commits; or a repository's path or URL, and then the
        repository is made if need be, and the commit too.
        """
        from virtualref.export.icechunk import to_icechunk, to_repository

        if isinstance(session, str | os.PathLike):
            url, storage = self._output(session, storage_options)
            to_repository(self._readable, url, storage, chunks=chunks)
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

        options: dict[str, Any] = {"compressor": compressor, "max_memory": max_memory, "progress": progress}
        return materialize(
            self._readable, *self._output(path, storage_options), chunks=chunks, shards=shards, **options
        )

    def _output(self, path: urls.PathLike, storage_options: Options) -> tuple[str, Storage]:
        """Where an export is written, and by default with the options of the data. It must be no source's place."""
        from virtualref.export.destinations import check_apart

        content, url = self._content, urls.normalize(path)
        if isinstance(content, FileTable):
            sources = content.source_urls()
        else:
            sources = [one.url for one in (content.sources if isinstance(content, Imported) else [content.source])]
        check_apart(url, sources)
        check_apart(url, [urls.join(self._catalog, name) for name in (HINT, PACKS, VERSIONS) if self._catalog])
        return url, self._storage if storage_options is None else Storage(storage_options)

    def _summary(self) -> Summary:
        return Summary.of(self._content, self.root)

    def info(self) -> dict[str, Any]:
        """Dimensions, variables, the label range, and each distinct layout with its file count, as JSON data."""
        return self._summary().to_dict()

    def __repr__(self) -> str:
        return self._summary().text("virtualref.References", brief=True)

    def _repr_html_(self) -> str:
        return self._summary().html("virtualref.References")


def _scanned(content: Any, rescan: Rescanner, reader: Reader, array: VirtualArray) -> VirtualArray:
    return rescan(by_file(content, array, reader) if isinstance(content, Imported) else array)
