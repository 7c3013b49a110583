"""Catalogs over HTTP, as Zarr, through OPeNDAP and as pages. `app` makes the ASGI application."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from virtualref.errors import UsageError

if TYPE_CHECKING:
    from starlette.applications import Starlette

    from virtualref.api import Catalog, References
    from virtualref.storage import Options, urls

__all__ = ["app"]


def app(
    catalogs: "Mapping[str, Catalog | urls.PathLike]",
    *,
    view: "Callable[[References], References] | None" = None,
    chunks: Mapping[str, int] | None = None,
    unpinned: bool = False,
    cors: bool | str | Iterable[str] = False,
    root_path: str = "",
    max_reply: int | str = "500MB",
    allow: "Iterable[urls.PathLike] | None" = None,
    remap: "Mapping[Any, urls.PathLike] | None" = None,
    storage_options: "Options" = None,
    catalog_options: "Options" = None,
) -> "Starlette":
    """A read-only ASGI application that serves every version of some catalogs. It needs the extra ``serve``.

    The latest version of each is opened now, so that a wrong path or view fails here.

    Parameters
    ----------
    catalogs
        By the name that each has in URLs.
    view
        Makes what is served of each version, such as ``lambda refs: refs.forecast().best()``.
    chunks
        Lengths of Zarr's chunks by dimension; -1 is the whole dimension. By default a chunk is a few MB of one file.
    unpinned
        Also serve ``latest.zarr`` and ``latest.dap``, where a client may mix two versions.
    cors
        The origins whose scripts may read, or True for all.
    root_path
        The path prefix under which a proxy shows the application.
    max_reply
        The size of the largest OPeNDAP reply, in bytes or as text.
    allow, remap, storage_options, catalog_options
        As for `virtualref.load`.
    """
    if not all(map(find_spec, ("jinja2", "PIL", "starlette", "uvicorn"))):
        raise UsageError("to serve a catalog, install virtualref with its [serve] extra")
    from virtualref.model.memory import parse_memory
    from virtualref.server.routes import Site
    from virtualref.server.versions import publish

    loading = {"allow": list(allow) if isinstance(allow, Iterator) else allow, "remap": remap}
    access = {"storage_options": storage_options, "catalog_options": catalog_options}
    published = publish(catalogs, view, chunks, loading, access)
    return Site(published, unpinned, root_path, parse_memory(max_reply, "max_reply")).application(cors)
