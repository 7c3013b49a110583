"""The versions of a served catalog: finding the latest, and keeping a few open."""

import gc
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from typing import Any, cast

from virtualref.api import Catalog, References
from virtualref.api.content import CombinedContent
from virtualref.errors import UsageError
from virtualref.model.virtual import Group
from virtualref.server.arrays import with_own_units
from virtualref.server.dap.dataset import Dataset
from virtualref.server.failures import Refusal
from virtualref.server.memo import Memo
from virtualref.server.zarr import Hierarchy
from virtualref.storage import urls
from virtualref.views.rechunk import Lengths, parse_lengths

MakeView = Callable[[References], References]
FRESH_SECONDS = 0.5  # for so long the catalog is not asked again about a version, or about which is the latest
_OPEN_VERSIONS = 8
_REQUESTS = 16  # that one read makes to remote sources at once


class OpenVersion:
    """One version as it is served. What only one route needs is made when that is first asked for."""

    def __init__(self, number: int, whole: References, view: MakeView | None, chunks: Lengths) -> None:
        self.number = number
        self.content = (view(whole) if view else whole)._content
        self.root = with_own_units(self.content.readable.root)
        self.reader = self.content.reader.tuned(isolated=True, requests=_REQUESTS)
        self.zarr = Memo(partial(Hierarchy, self.root, self.reader, chunks))
        self.dap = {path: Memo(partial(Dataset.of, self.root, path, self.reader)) for path, _ in self.root.walk()}
        feed = cast(CombinedContent, whole._content)
        # It looks for every file, so it gets no more than a tenth of the time.
        self.status = Memo(partial(feed.status, variables=self.root.all_arrays()), FRESH_SECONDS, factor=10)


class Published:
    """A catalog under its name. Every method may wait for its storage."""

    def __init__(self, catalog: Catalog, view: MakeView | None, chunks: Lengths, loading: Mapping[str, Any]) -> None:
        self._catalog, self._view, self._chunks, self._loading = catalog, view, chunks, loading
        self._lock = threading.Lock()
        self._commits: dict[int, Memo[str]] = {}
        self._open: OrderedDict[tuple[int, str], Memo[OpenVersion]] = OrderedDict()
        self._latest = Memo(lambda: catalog._store.version().version, FRESH_SECONDS)

    def at(self, number: int | None = None) -> OpenVersion:
        """By default the latest. A catalog that was built anew has the same numbers, but other commits."""
        number = self._latest() if number is None else number
        memo = self._commits.get(number) or Memo(partial(self._commit, number), FRESH_SECONDS)
        key = number, memo()
        with self._lock:
            opened = self._open.pop(key, None) or Memo(partial(self._opened, number))
            self._open[key], self._commits[number] = opened, memo
            if is_full := len(self._open) > _OPEN_VERSIONS:
                self._commits.pop(self._open.popitem(last=False)[0][0], None)
        if is_full:
            gc.collect()  # a version is a few large objects in cycles, which the collector would seldom look for
        return opened()

    def _commit(self, number: int) -> str:
        if (version := self._catalog._store.log.read(number)) is None:
            self._catalog._store.version()  # which fails if the catalog itself is out of reach
            raise Refusal(HTTPStatus.NOT_FOUND, f"There is no version {number}. latest.json names the newest.")
        if version.expired:
            raise Refusal(HTTPStatus.GONE, f"Version {number} has been expired. Open the one that latest.json names.")
        return version.commit

    def _opened(self, number: int) -> OpenVersion:
        return OpenVersion(number, self._catalog.load(number, **self._loading), self._view, self._chunks)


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
        catalog = given._with(**access) if isinstance(given, Catalog) else Catalog(given, **access)
        published[name] = Published(catalog, view, chunks or {}, loading)
    versions = {name: one.at() for name, one in published.items()}
    parse_lengths("chunks", chunks, Group({}, {}, {name: version.root for name, version in versions.items()}))
    for version in versions.values():
        version.zarr()
    return published
