"""What `References` hold: one file, imported references, combined files, or a view. Nothing else tells those apart."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from virtualref.adapters.context import ReadContext
from virtualref.api.held_files import gone_and_changed, static_files
from virtualref.api.summary import Summary
from virtualref.catalog.store import OWN_KEYS
from virtualref.errors import UsageError
from virtualref.export.destinations import check_apart
from virtualref.formats.format import ScanOptions
from virtualref.formats.recheck import reader_for
from virtualref.formats.scan import scan_file
from virtualref.kerchunk.check import FileCheck
from virtualref.kerchunk.imported import Imported
from virtualref.kerchunk.prepare import prepared_scans
from virtualref.kerchunk.rescan import Rescanner
from virtualref.kerchunk.slabs import varying_dims
from virtualref.kerchunk.split import by_file
from virtualref.model.source import Scope
from virtualref.model.stored import Scan, join_path, split_path
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.storage import Options, urls
from virtualref.storage.access import Storage
from virtualref.storage.urls import PathLike
from virtualref.table.assemble import Assembly
from virtualref.table.file_table import FileTable
from virtualref.table.keywords import CombineOptions, parse_names
from virtualref.table.raw_tables import tables_and_encodings
from virtualref.table.settings import Settings
from virtualref.update.describing.convert import to_scans
from virtualref.views.view import View, ViewContext, Written, with_listed_coordinates

if TYPE_CHECKING:
    from virtualref.api.sparse import SparseFiles
    from virtualref.forecast.status import Status


@dataclass(frozen=True, eq=False)
class DatasetSource(ABC):
    storage: Storage  # of the data
    remap: tuple[tuple[str, str], ...] = field(default=(), kw_only=True)  # pairs of an old prefix and a new one

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    @abstractmethod
    def root(self) -> Group: ...

    @abstractmethod
    def urls(self) -> list[str]:
        """Of what it is read from, which no export may overwrite."""

    @abstractmethod
    def scans(self, settings: Settings) -> Iterable[Scan]:
        """One for each file, to be appended to a table with these settings."""

    def summary(self) -> Summary:
        return Summary.of_files(len(self.urls()), self.root)

    def table(self) -> FileTable | None:
        """Where its files are combined already."""
        return None

    def settings_for(self, given: CombineOptions) -> Settings | None:
        """Those that it brings along to a new table, for which a call has `given` some."""
        return None

    def group(self) -> str:
        """The group of its files that it shows."""
        return ""

    def skipped(self) -> dict[str, str]:
        return {}

    def reopener(self) -> Callable[[str], VirtualArray] | None:
        """Gives an array by path in another process, where that is cheaper than each dask task carrying its part."""
        return None

    @cached_property
    def identity(self) -> str:
        """Return a text that no content with other values has."""
        return uuid.uuid4().hex

    def dims(self) -> tuple[str, ...]:
        """Those along which it goes from file to file."""
        return ()

    def by_file(self, array: VirtualArray) -> VirtualArray:
        """One of its arrays, with a piece for each file. It is the very same array if it is so already."""
        return array

    def written(self, array: VirtualArray) -> Written:
        """Cut one of its arrays down to the fields that its files have written."""
        from virtualref.views.written import cut_to_written, sparse_pieces

        dims = self._field_dims(array)
        return cut_to_written(array, dims, sparse_pieces(array, dims))

    def _field_dims(self, array: VirtualArray) -> list[str]:
        """Return all the dimensions that tell one of an array's fields from another."""
        combined = [dim for dim in self.dims() if dim in array.dims]
        return [*combined, *self._stacking_dims.get(array.name, ())]

    @cached_property
    def _stacking_dims(self) -> dict[str, list[str]]:
        from virtualref.views.dimensions import stacking_dims

        return stacking_dims(self.view_context.arrays, self.dims())

    @cached_property
    def reader(self) -> Reader:
        return reader_for(self.storage)

    @cached_property
    def read_context(self) -> ReadContext:
        scanned = Rescanner(self.storage, self.reader, self.by_file)
        return ReadContext(self.root, self.reader, self.storage, scanned, remap=self.remap)

    @cached_property
    def view_context(self) -> ViewContext:
        table = self.table()
        arrays = self.root.all_arrays()
        view = View.whole(self.root, self.dims(), () if table is None else table.settings.expanded)
        tables = None if table is None else partial(tables_and_encodings, table)
        return ViewContext(self.root, view, self.reader, cache(lambda path: self.written(arrays[path])), tables)

    def destination(self, path: PathLike, storage_options: Options) -> tuple[str, Storage]:
        """Return the URL and the storage to which an export is written. It must not be the place of a source."""
        url = urls.normalize(path)
        check_apart(url, self.urls())
        return url, self.storage if storage_options is None else Storage(storage_options)

    def viewing(self, view: View) -> "DatasetSource":
        """`view` was made from `viewed`."""
        return ViewDatasetSource(self.storage, self, view, remap=self.remap)


@dataclass(frozen=True, eq=False)
class FileDatasetSource(DatasetSource):
    scan: Scan

    @cached_property
    def root(self) -> Group:
        return Group.of_scan(self.scan)

    def urls(self) -> list[str]:
        return [self.scan.source.url]

    def scans(self, settings: Settings) -> Iterable[Scan]:
        source = self.scan.source
        preparation = settings.preparation.text
        if preparation == source.scope.preparation:
            return [self.scan]
        renamed = {split_path(old)[1]: new for old, new in settings.rename.items()}
        dropped = [join_path(group, renamed.get(name, name)) for group, name in map(split_path, source.scope.dropped)]
        scope = Scope(self.scan.group or settings.group or "", (*dropped, *settings.drop_variables), preparation)
        options = ScanOptions(scope, "skip" if self.scan.skipped else settings.on_unsupported)
        return [scan_file(source.url, self.storage, options)]

    def group(self) -> str:
        return self.scan.group

    def skipped(self) -> dict[str, str]:
        return dict(self.scan.skipped)


@dataclass(frozen=True, eq=False)
class ImportedDatasetSource(DatasetSource):
    imported: Imported

    @cached_property
    def root(self) -> Group:
        self._check.on_opening()
        return self.imported.root

    def urls(self) -> list[str]:
        return [source.url for source in self.imported.sources]

    def scans(self, settings: Settings) -> Iterable[Scan]:
        return prepared_scans(self.imported, settings, self.reader)

    def settings_for(self, given: CombineOptions) -> Settings | None:
        """References show where they go from file to file. That counts unless `dim` is one of theirs."""
        if any(dim in array.dims for dim in parse_names(given.get("dim")) for array in self.imported.arrays.values()):
            return None
        return Settings.from_keywords({"dim": dims}) if (dims := varying_dims(self.imported)) else None

    def reopener(self) -> Callable[[str], VirtualArray]:
        return self.imported.array  # one chunk table spans all the files of an array, so the tasks share it

    def dims(self) -> tuple[str, ...]:
        return varying_dims(self.imported)

    def by_file(self, array: VirtualArray) -> VirtualArray:
        return by_file(self.imported, array, self.reader)

    @cached_property
    def reader(self) -> Reader:
        return self._check.reader()

    @cached_property
    def _check(self) -> FileCheck:
        return FileCheck(self.imported, self.storage)


@dataclass(frozen=True, eq=False)
class CombinedDatasetSource(DatasetSource):
    files: FileTable
    catalog: str = ""  # its URL, if they were loaded from one
    reopen: Callable[[str], VirtualArray] | None = None

    @cached_property
    def _assembled(self) -> tuple[Assembly, Group]:
        return (assembly := Assembly(self.files)), assembly.group()

    @property
    def root(self) -> Group:
        return self._assembled[1]

    @cached_property
    def identity(self) -> str:
        """Return a catalog's commit, so that all who open one version share their dask tasks."""
        return getattr(self.reopen, "commit", "") or super().identity

    def dims(self) -> tuple[str, ...]:
        return self.files.settings.dims

    def written(self, array: VirtualArray) -> Written:
        from virtualref.views.written import cut_to_written

        recorded = self._assembled[0].written(array)
        dims = self._field_dims(array)
        return cut_to_written(recorded, dims, self._sparse_files.pieces(recorded, dims))

    @cached_property
    def _sparse_files(self) -> "SparseFiles":
        from virtualref.api.sparse import SparseFiles

        data = [path for path, array in self.view_context.arrays.items() if array.role == "data"]
        return SparseFiles(self.files, {path: self._stacking_dims[path] for path in data})

    def urls(self) -> list[str]:
        own = [urls.join(self.catalog, name) for name in OWN_KEYS if self.catalog]
        return [*self.files.source_urls(), *own]

    def scans(self, settings: Settings) -> Iterable[Scan]:
        return to_scans(self.files, self.storage)

    def summary(self) -> Summary:
        return Summary.of_table(self.files, self.root)

    def status(
        self, every: Any = None, max_age: Any = None, since: Any = None, variables: Container[str] | None = None
    ) -> "Status":
        """See `Catalog.status`. Only these `variables` can be lacking, by default all."""
        from virtualref.forecast.releases import Releases

        def lost_files(dim: str, position: int) -> tuple[list[str], list[str]]:
            files = self._assembled[0].placement.files_from(self.dims().index(dim), position)
            if position:
                files = np.union1d(files, static_files(self.files, self.root.all_arrays().values(), dim))
            return gone_and_changed(self.files, files, self.storage, self.reader)

        return Releases(self.view_context, variables).status(every, max_age, since, lost_files)

    def table(self) -> FileTable:
        return self.files

    def settings_for(self, given: CombineOptions) -> Settings:
        return self.files.settings

    def group(self) -> str:
        return self.files.settings.group or ""

    def skipped(self) -> dict[str, str]:
        return {path: why for schema in self.files.active_schemas.values() for path, why in schema.skipped.items()}

    def reopener(self) -> Callable[[str], VirtualArray] | None:
        return self.reopen


@dataclass(frozen=True, eq=False)
class ViewDatasetSource(DatasetSource):
    whole: DatasetSource  # never a view
    view: View

    @cached_property
    def root(self) -> Group:
        return self.view.group(self.whole.root)

    def urls(self) -> list[str]:
        return self.whole.urls()

    def scans(self, settings: Settings) -> Iterable[Scan]:
        raise UsageError("a view cannot be appended to, or combined. Do that with the whole, and then make the view.")

    def summary(self) -> Summary:
        return Summary.of_view(self.view_context, self.whole.table())

    def skipped(self) -> dict[str, str]:
        return self.whole.skipped()

    def reopener(self) -> Callable[[str], VirtualArray] | None:
        return (reopen := self.whole.reopener()) and partial(self.view.array, reopen)

    def dims(self) -> tuple[str, ...]:
        return self.view.dims

    def by_file(self, array: VirtualArray) -> VirtualArray:
        if self.view.recipes[array.name].made:
            return array
        split = self.whole.by_file(whole := self.whole.view_context.arrays[array.name])
        return array if split is whole else replace(self.view.array(lambda _: split, array.name), attrs=array.attrs)

    @cached_property
    def reader(self) -> Reader:
        return (self.whole if self.whole.storage is self.storage else replace(self.whole, storage=self.storage)).reader

    @cached_property
    def read_context(self) -> ReadContext:
        return super().read_context._replace(root=with_listed_coordinates(self.root))

    @cached_property
    def view_context(self) -> ViewContext:
        return ViewContext(
            self.root, self.view, self.reader, self.whole.view_context.written, self.whole.view_context.tables
        )

    def viewing(self, view: View) -> DatasetSource:
        return replace(self, view=view)
