"""The versions of a served catalog: finding the latest, and keeping a few open."""

import gc
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple, cast

from virtualref.adapters.rechunk import Lengths, parse_lengths
from virtualref.api import Catalog, References
from virtualref.api.dataset_sources import CombinedDatasetSource
from virtualref.api.internal import catalog_store, catalog_with_options, dataset_source
from virtualref.errors import UsageError
from virtualref.model.virtual import Group
from virtualref.server.arrays import with_own_units
from virtualref.server.dap.dataset import Dataset
from virtualref.server.failures import ErrorReply
from virtualref.server.memo import Memo
from virtualref.server.privacy import folders_of, without_locations
from virtualref.server.tags import make_tag
from virtualref.server.zarr import Hierarchy
from virtualref.storage import urls

MakeView = Callable[[References], References]
FRESH_SECONDS = 0.5  # for so long the catalog is not asked again about a version, or about which is the latest
_OPEN_VERSIONS = 8
_REQUESTS = 16  # that one read makes to remote sources at once


class CommitId(NamedTuple):
    """One version of one catalog. A catalog that is built anew has the same numbers, but other ids."""

    number: int
    id: str


class OpenVersion:
    """One version as it is served. What only one route needs is made when that is first asked for."""

    def __init__(
        self, commit: CommitId, whole: References, view: MakeView | None, chunks: Lengths, remap: Mapping[str, str]
    ) -> None:
        feed = cast(CombinedDatasetSource, dataset_source(whole))
        self.number = commit.number
        self.content = dataset_source(view(whole) if view else whole)
        root = with_own_units(self.content.read_context.root)
        self.tag = make_tag(commit.id, remap, feed.root, root, _checked(chunks, root))
        self.root = without_locations(root, lambda: {*folders_of(self.content.urls()), *remap})
        self.reader = self.content.reader.tuned(isolated=True, requests=_REQUESTS)
        self.zarr = Memo(partial(Hierarchy, self.root, self.reader, chunks))
        self.dap = {path: Memo(partial(Dataset.of, self.root, path, self.reader)) for path, _ in self.root.walk()}
        # It looks for every file, so it gets no more than a tenth of the time.
        self.status = Memo(partial(feed.status, variables=self.root.all_arrays()), FRESH_SECONDS, factor=10)

    @property
    def stem(self) -> str:
        """The last part of its URLs, without the ending."""
        return f"{self.number}-{self.tag}"


def _checked(chunks: Lengths, root: Group) -> Lengths:
    """Validate the lengths for the dimensions that this dataset has. The others may be those of another catalog."""
    dims = {dim for array in root.all_arrays().values() for dim in array.dims}
    if isinstance(chunks, Mapping):
        chunks = {dim: length for dim, length in chunks.items() if dim in dims}
    return parse_lengths("chunks", chunks, root)


class Published:
    """A catalog under its name. Every method may wait for its storage."""

    def __init__(self, catalog: Catalog, view: MakeView | None, chunks: Lengths, loading: Mapping[str, Any]) -> None:
        self._catalog = catalog
        self._view = view
        self._chunks = chunks
        self._loading = loading
        self._remap = {urls.normalize(old): urls.normalize(new) for old, new in (loading["remap"] or {}).items()}
        self._lock = threading.Lock()
        self._commits: dict[int, Memo[CommitId]] = {}
        self._open: OrderedDict[CommitId, Memo[OpenVersion]] = OrderedDict()
        self._latest = Memo(self._read_latest_commit, FRESH_SECONDS)

    def latest(self) -> OpenVersion:
        """Open the newest version."""
        return self._open_commit(self._latest())

    def numbered(self, number: int) -> OpenVersion:
        """Open the version that has this number now."""
        memo = self._commits.get(number) or Memo(partial(self._read_commit, number), FRESH_SECONDS)
        version = self._open_commit(memo())
        with self._lock:
            self._commits[number] = memo
        return version

    def tagged(self, number: int, tag: str) -> OpenVersion:
        """Open the version that a data URL names, or refuse if it is no longer served in that form."""
        try:
            version = self.numbered(number)
            if version.tag != tag:  # the URL may be newer than what this worker last heard of the catalog
                with self._lock:
                    self._commits.pop(number, None)
                version = self.numbered(number)
        except ErrorReply as refusal:
            if refusal.status != HTTPStatus.NOT_FOUND:
                raise
        else:
            if version.tag == tag:
                return version
        raise ErrorReply(
            HTTPStatus.GONE,
            "This URL is no longer served: the catalog was built anew, or the server has another view, other chunks "
            "or another release. Open the dataset again, at the URL that latest.json gives.",
        )

    def _open_commit(self, commit: CommitId) -> OpenVersion:
        with self._lock:
            opened = self._open.pop(commit, None) or Memo(partial(self._load, commit))
            self._open[commit] = opened
            is_full = len(self._open) > _OPEN_VERSIONS
            if is_full:
                oldest, _ = self._open.popitem(last=False)
                self._commits.pop(oldest.number, None)
        if is_full:
            gc.collect()  # a version is a few large objects in cycles, which the collector would seldom look for
        return opened()

    def _read_latest_commit(self) -> CommitId:
        version = catalog_store(self._catalog).version()
        return CommitId(version.version, version.commit)

    def _read_commit(self, number: int) -> CommitId:
        if (version := catalog_store(self._catalog).log.read(number)) is None:
            catalog_store(self._catalog).version()  # which fails if the catalog itself is out of reach
            raise ErrorReply(HTTPStatus.NOT_FOUND, f"There is no version {number}. latest.json names the newest.")
        if version.expired:
            raise ErrorReply(
                HTTPStatus.GONE, f"Version {number} has been expired. Open the one that latest.json names."
            )
        return CommitId(number, version.commit)

    def _load(self, commit: CommitId) -> OpenVersion:
        whole = self._catalog.load(commit.number, **self._loading)
        if self._read_commit(commit.number) != commit:  # what was loaded may then be the other catalog's
            message = "The catalog has just been built anew. Ask latest.json again."
            raise ErrorReply(HTTPStatus.SERVICE_UNAVAILABLE, message, {"Retry-After": "1"})
        return OpenVersion(commit, whole, self._view, self._chunks, self._remap)


def publish(
    catalogs: Mapping[str, Catalog | urls.PathLike],
    view: MakeView | None,
    chunks: Lengths | None,
    loading: Mapping[str, Any],
    access: Mapping[str, Any],
) -> dict[str, Published]:
    """Raises if the latest version of one cannot be served."""
    if not isinstance(catalogs, Mapping) or not catalogs:
        raise UsageError('catalogs must map names to catalogs, as in {"forecasts": "forecasts.vref"}')
    published = {}
    for name, given in catalogs.items():
        if not isinstance(name, str) or not name.strip(".") or not name.isprintable() or {*name} & {*"/\\"}:
            raise UsageError(f"{name!r} cannot be a part of a URL. Give the catalog another name.")
        if isinstance(given, References):
            raise UsageError(f"{name!r} must be a catalog, whose versions name the URLs. For a view of it, pass view=.")
        catalog = catalog_with_options(given, **access) if isinstance(given, Catalog) else Catalog(given, **access)
        published[name] = Published(catalog, view, chunks or {}, loading)
    versions = {name: catalog.latest() for name, catalog in published.items()}
    parse_lengths("chunks", chunks, Group({}, {}, {name: version.root for name, version in versions.items()}))
    for version in versions.values():
        version.zarr()
    return published
