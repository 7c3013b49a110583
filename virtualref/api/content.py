"""What `References` hold: one file, imported references, or combined files. Nothing else tells those apart."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from virtualref.api.summary import Summary
from virtualref.catalog.store import OWN_KEYS
from virtualref.catalog.table import PackedTable
from virtualref.concat.append.convert import to_scans
from virtualref.concat.assemble import Assembly
from virtualref.concat.settings import CombineOptions, Settings, parse_names
from virtualref.formats.format import ScanOptions
from virtualref.formats.recheck import reader_for
from virtualref.formats.scan import scan_file
from virtualref.kerchunk.imported import Imported
from virtualref.kerchunk.prepare import prepared_scans
from virtualref.kerchunk.rescan import Rescanner
from virtualref.kerchunk.slabs import varying_dims
from virtualref.kerchunk.split import Digests
from virtualref.model.source import Scope
from virtualref.model.stored import Scan, join_path, split_path
from virtualref.model.virtual import Group, VirtualArray
from virtualref.storage import urls
from virtualref.storage.access import Storage
from virtualref.views.readable import Readable


@dataclass(frozen=True, eq=False)
class Content(ABC):
    storage: Storage  # of the data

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

    def table(self) -> PackedTable | None:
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
    def readable(self) -> Readable:
        reader = reader_for(self.storage)
        return Readable(self.root, reader, self.storage, Rescanner(self.storage, reader))


@dataclass(frozen=True, eq=False)
class FileContent(Content):
    scan: Scan

    @cached_property
    def root(self) -> Group:
        return Group.of_scan(self.scan)

    def urls(self) -> list[str]:
        return [self.scan.source.url]

    def scans(self, settings: Settings) -> Iterable[Scan]:
        source, preparation = self.scan.source, settings.preparation.text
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
class ImportedContent(Content):
    imported: Imported

    @property
    def root(self) -> Group:
        return self.imported.root

    def urls(self) -> list[str]:
        return [source.url for source in self.imported.sources]

    def scans(self, settings: Settings) -> Iterable[Scan]:
        return prepared_scans(self.imported, settings, self.readable.reader)

    def settings_for(self, given: CombineOptions) -> Settings | None:
        """References show where they go from file to file. That counts unless `dim` is one of theirs."""
        if any(dim in array.dims for dim in parse_names(given.get("dim")) for array in self.imported.arrays.values()):
            return None
        return Settings.first({"dim": dims}) if (dims := varying_dims(self.imported)) else None

    def reopener(self) -> Callable[[str], VirtualArray]:
        return self.imported.array  # one chunk table spans all the files of an array, so the tasks share it

    @cached_property
    def readable(self) -> Readable:
        reader = reader_for(self.storage, Digests(self.imported, reader_for(self.storage)))
        return Readable(self.root, reader, self.storage, Rescanner(self.storage, reader, self.imported))


@dataclass(frozen=True, eq=False)
class CombinedContent(Content):
    files: PackedTable
    catalog: str = ""  # its URL, if they were loaded from one
    reopen: Callable[[str], VirtualArray] | None = None

    @cached_property
    def root(self) -> Group:
        return Assembly(self.files).group()

    def urls(self) -> list[str]:
        own = [urls.join(self.catalog, name) for name in OWN_KEYS if self.catalog]
        return [*self.files.source_urls(), *own]

    def scans(self, settings: Settings) -> Iterable[Scan]:
        return to_scans(self.files)

    def summary(self) -> Summary:
        return Summary.of_table(self.files, self.root)

    def table(self) -> PackedTable:
        return self.files

    def settings_for(self, given: CombineOptions) -> Settings:
        return self.files.settings

    def group(self) -> str:
        return self.files.settings.group or ""

    def skipped(self) -> dict[str, str]:
        return {path: why for schema in self.files.active_schemas.values() for path, why in schema.skipped.items()}

    def reopener(self) -> Callable[[str], VirtualArray] | None:
        return self.reopen
