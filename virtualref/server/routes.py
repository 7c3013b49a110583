"""The server's URLs, and the handler of each."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from http import HTTPStatus
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from virtualref.adapters.chunked import find_chunk
from virtualref.errors import UsageError, Wording, option_name
from virtualref.server import gdal, pages, quicklook
from virtualref.server.dap import responses
from virtualref.server.dap.constraints import parse_constraint
from virtualref.server.exchange import TEXT, Endpoint, Exchange, Lanes, error_response, in_thread
from virtualref.server.failures import ErrorReply, as_error_reply, bad_request
from virtualref.server.replies import CHANGING, MEMORY_BYTES, PINNED, Body
from virtualref.server.tags import TAG_LENGTH
from virtualref.server.versions import OpenVersion, ServedCatalog
from virtualref.server.zarr import chunk_nbytes

_JSON = "application/json"
_BINARY = "application/octet-stream"
_HTML = "text/html; charset=utf-8"
_PAGE_POLICY = "default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; form-action 'self'"
_ADDRESS = re.compile(r"https?://(\[[\w:.]+\]|[\w.-]+)(:[0-9]+)?(/[\w.~%@+-]+)*", re.ASCII)
_DAP_SERVER = "dods/3.2"
_DAP_DESCRIPTIONS = {"dds": "dods_dds", "das": "dods_das", "dods": "dods_data"}  # by the ending of the URL
_NUMBER = re.compile("[1-9][0-9]{0,17}")
_STEM = re.compile(f"({_NUMBER.pattern})-([0-9a-f]{{{TAG_LENGTH}}})")


class Site:
    """The handlers of all URLs, for some catalogs that are served together."""

    def __init__(self, published: Mapping[str, ServedCatalog], unpinned: bool, root_path: str, max_reply: int) -> None:
        self._published = published
        self._unpinned = unpinned
        self._max_reply = max_reply
        self._root_path = f"/{root_path.strip('/')}".rstrip("/")
        if not _ADDRESS.fullmatch(f"http://host{self._root_path}"):
            cause = Wording(option_name("root_path"), f" must be a plain path, such as /data, not {root_path!r}.")
            raise UsageError(cause, facts={"option": "root_path"})
        self._lanes = {name: Lanes() for name in published}

    def application(self, cors: bool | str | Iterable[str]) -> Starlette:
        """Build the ASGI application that routes each URL to its handler."""
        endpoints = {
            "/": Endpoint(self.index),
            "/{name}": Endpoint(self.redirect_to_page),
            "/{name}/": Endpoint(self.page),
            "/{name}/{version}.json": Endpoint(self.links),
            "/{name}/{version}.zarr{key:path}": Endpoint(self.zarr),
            "/{name}/{version}.dap{key:path}": Endpoint(self.dap, _dap_error),
            "/{name}/{version}.png": Endpoint(self.image),
        }
        middleware = [Middleware(self._under_root_path)]
        if cors:
            middleware.append(_cors_middleware(cors))
        routes = [Route(path, endpoint, methods=["GET"]) for path, endpoint in endpoints.items()]
        application = Starlette(routes=routes, middleware=middleware)
        application.state.published = self._published
        return application

    def _under_root_path(self, inner: ASGIApp) -> ASGIApp:
        """Wrap the application so that it works whether a proxy passes the path prefix on or takes it off."""

        async def outer(scope: Scope, receive: Receive, send: Send) -> None:
            if self._root_path and scope["type"] == "http":
                first_segment = scope["path"][1:].partition("/")[0]
                if first_segment not in self._published:
                    scope = {**scope, "root_path": self._root_path}
            await inner(scope, receive, send)

        return outer

    def _address(self, exchange: Exchange, version: OpenVersion) -> str:
        """Return a version's URL without its ending, as the client reaches it through any proxy."""
        request = exchange.request

        def forwarded(name: str, default: str) -> str:
            """Return the first value of an X-Forwarded header, which is that of the proxy nearest to the client."""
            return request.headers.get(f"X-Forwarded-{name}", default).split(",")[0].strip()

        scheme = forwarded("Proto", request.scope["scheme"])
        host = forwarded("Host", request.headers.get("Host") or request.url.netloc)
        prefix = forwarded("Prefix", self._root_path or quote(request.scope.get("root_path", "")))
        base = f"{scheme}://{host}{prefix}".rstrip("/")
        if not _ADDRESS.fullmatch(base):
            raise bad_request("The Host or an X-Forwarded header makes no URL.")
        return f"{base}/{quote(request.path_params['name'])}/{version.stem}"

    def _named_catalog(self, exchange: Exchange) -> tuple[ServedCatalog, Lanes]:
        """Return the catalog that a URL names, and its lanes."""
        name = exchange.request.path_params["name"]
        if name not in self._published:
            raise ErrorReply(HTTPStatus.NOT_FOUND, "There is no catalog of that name.")
        return self._published[name], self._lanes[name]

    async def _open_latest(self, exchange: Exchange) -> tuple[OpenVersion, Lanes]:
        """Return the latest version of the catalog that a URL names, and that catalog's lanes."""
        catalog, lanes = self._named_catalog(exchange)
        return await in_thread(lanes.lookups, catalog.latest), lanes

    async def _open_version(self, exchange: Exchange) -> tuple[OpenVersion, Lanes, str]:
        """Return the version that a data URL names, its catalog's lanes, and how long its replies may be cached."""
        catalog, lanes = self._named_catalog(exchange)
        stem = exchange.request.path_params["version"]
        if match := _STEM.fullmatch(stem):
            return await in_thread(lanes.lookups, catalog.tagged, int(match[1]), match[2]), lanes, PINNED
        if stem == "latest" and self._unpinned:
            return await in_thread(lanes.lookups, catalog.latest), lanes, CHANGING
        if _NUMBER.fullmatch(stem):
            # A redirect would not do: clients follow it anew for each chunk, and so could mix two datasets.
            message = f"A number alone could come to mean other values. {stem}.json gives the URLs of version {stem}."
            raise ErrorReply(HTTPStatus.GONE, message)
        raise ErrorReply(HTTPStatus.NOT_FOUND, "The URLs of data name a version. latest.json gives them.")

    async def index(self, exchange: Exchange) -> Response:
        """Answer with the page that lists the catalogs."""
        return exchange.reply(pages.index(self._published), _HTML, CHANGING, Content_Security_Policy=_PAGE_POLICY)

    async def redirect_to_page(self, exchange: Exchange) -> Response:
        """Redirect a catalog's URL without the final slash to its page."""
        await self._open_latest(exchange)
        return RedirectResponse(f"./{quote(exchange.request.path_params['name'])}/")

    async def page(self, exchange: Exchange) -> Response:
        """Answer with the page of a catalog's latest version."""
        request = exchange.request
        version, lanes = await self._open_latest(exchange)
        name = request.path_params["name"]
        address = self._address(exchange, version)
        page = await in_thread(lanes.small, pages.catalog, name, version, address, request.query_params)
        return exchange.reply(page, _HTML, CHANGING, Content_Security_Policy=_PAGE_POLICY)

    async def image(self, exchange: Exchange) -> Response:
        """Answer with the picture of one slice of a variable."""
        version, lanes, cache = await self._open_version(exchange)
        image = await in_thread(lanes.large, quicklook.image, version, exchange.request.query_params)
        return exchange.reply(image, "image/png", cache)

    async def links(self, exchange: Exchange) -> Response:
        """Answer with JSON that has the data URLs of the latest version, or of the version with some number."""
        catalog, lanes = self._named_catalog(exchange)
        wanted = exchange.request.path_params["version"]
        if wanted == "latest":
            version = await in_thread(lanes.lookups, catalog.latest)
        elif _NUMBER.fullmatch(wanted):
            version = await in_thread(lanes.lookups, catalog.numbered, int(wanted))
        else:
            raise ErrorReply(
                HTTPStatus.NOT_FOUND, "Ask for latest.json, or for a version by its number, as in 12.json."
            )
        address = self._address(exchange, version)
        urls = {"version": version.number, "zarr": f"{address}.zarr", "opendap": f"{address}.dap"}
        return exchange.reply(json.dumps(urls).encode(), _JSON, CHANGING)

    async def zarr(self, exchange: Exchange) -> Response:
        """Answer a request for a key of the Zarr store, so that no failure can be taken for fill values.

        To Zarr, a 404 for a chunk means that the chunk holds fill values, so no chunk ever gets that status. GDAL takes
        every error status in that way. It gets a 200 with the message, which it then fails to decompress.
        """
        request = exchange.request
        key = request.path_params["key"]
        is_gdal = gdal.is_agent(request.headers.get("User-Agent", ""))
        try:
            return await self._zarr_key(exchange, key, is_gdal)
        except Exception as error:
            if not _is_chunk_key(key):
                raise
            reply = as_error_reply(error, request.scope["path"])
        if is_gdal:
            raise ErrorReply(HTTPStatus.OK, str(reply))
        if reply.status == HTTPStatus.NOT_FOUND:
            raise bad_request(str(reply))
        raise reply

    async def _zarr_key(self, exchange: Exchange, key: str, is_gdal: bool) -> Response:
        """Answer with the chunk, the metadata document or the listing of a group that a key names."""
        version, lanes, cache = await self._open_version(exchange)
        hierarchy = version.zarr.fresh or await in_thread(lanes.small, version.zarr)
        key = key.removeprefix("/")
        if chunk := find_chunk(hierarchy.arrays, key):
            array, position = chunk
            lane = lanes.reading(chunk_nbytes(array))
            holds_fill = await in_thread(lane, hierarchy.write_chunk, array, position, exchange.body.write)
            if holds_fill and is_gdal:
                message = "GDAL would take a value in this chunk for nodata. Read it through OPeNDAP, or with xarray."
                raise ErrorReply(HTTPStatus.NOT_IMPLEMENTED, message)
            return exchange.reply(b"", _BINARY, "no-store" if holds_fill else cache)  # no cache may pass it on to GDAL
        if key in hierarchy.metadata:
            documents = hierarchy.gdal_metadata if is_gdal else hierarchy.metadata
            return exchange.reply(documents[key], _JSON, cache, Vary="User-Agent")
        listing = pages.listing(hierarchy, key, self._address(exchange, version), is_gdal)
        if listing is not None:
            return exchange.reply(listing, _HTML, CHANGING, Content_Security_Policy=_PAGE_POLICY)
        raise ErrorReply(HTTPStatus.NOT_FOUND, "This version has no such key. zarr.json says what it has.")

    async def dap(self, exchange: Exchange) -> Response:
        """Answer an OPeNDAP request for a group's structure (.dds), attributes (.das) or values (.dods)."""
        request = exchange.request
        version, lanes, cache = await self._open_version(exchange)
        group, _, ending = request.path_params["key"].rpartition(".")
        if ending not in _DAP_DESCRIPTIONS:
            raise bad_request(
                "This is an OPeNDAP (DAP2) dataset, for a netCDF client. Its parts are .dds, .das, .dods."
            )
        group = group.strip("/")
        if group not in version.dap:
            raise ErrorReply(HTTPStatus.NOT_FOUND, "This version has no such group.")
        dataset = version.dap[group].fresh or await in_thread(lanes.small, version.dap[group])
        name = request.path_params["name"]
        headers = {"XDODS_Server": _DAP_SERVER, "Content_Description": _DAP_DESCRIPTIONS[ending]}
        if ending == "das":
            return exchange.reply(await in_thread(lanes.small, responses.das, dataset), TEXT, cache, **headers)
        projections = parse_constraint(dataset, request.scope["query_string"].decode(errors="replace"))
        if ending == "dds":
            return exchange.reply(responses.dds(name, projections), TEXT, cache, **headers)
        nbytes = responses.values_nbytes(projections)
        if nbytes > self._max_reply:
            sizes = f"The reply would have {nbytes:,} bytes, and the limit is {self._max_reply:,}"
            raise ErrorReply(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"{sizes}. Ask for it in parts, or read it as Zarr.")
        if nbytes > MEMORY_BYTES:
            await exchange.resources.enter_async_context(lanes.on_disk)
        parts = responses.dods(name, projections)
        while await in_thread(lanes.reading(nbytes), _write_block, parts, exchange.body):
            if await request.is_disconnected():
                raise bad_request("The client has gone.")
        return exchange.reply(b"", _BINARY, cache, **headers)


def _write_block(parts: Iterator[bytes | memoryview], body: Body) -> bool:
    """Write about one block of a reply, and return whether more may follow.

    Other requests have their turn between two blocks.
    """
    enough = body.size + responses.BLOCK_BYTES // 2
    for part in parts:
        body.write(part)
        if body.size >= enough:
            return True
    return False


def _dap_error(error: ErrorReply) -> Response:
    """Return the response for an error in the form that DAP2 clients understand."""
    headers = {"XDODS-Server": _DAP_SERVER, "Content-Description": "dods_error"}
    return error_response(error, responses.error(error.status, str(error)), **headers)


def _is_chunk_key(key: str) -> bool:
    """Return whether a key looks like that of a chunk, such as "t2m/c/0/1", whether or not the array exists."""
    segments = key.split("/")
    return "c" in segments and "." not in segments[-1]


def _cors_middleware(cors: bool | str | Iterable[str]) -> Middleware:
    """Return the middleware that lets the scripts of some origins read, or those of all origins if `cors` is True."""
    if isinstance(cors, bool):
        origins = ["*"]
    elif isinstance(cors, str):
        origins = [cors]
    else:
        origins = list(cors)
    return Middleware(
        CORSMiddleware,
        allow_origins=[origin.rstrip("/") for origin in origins],
        allow_methods=["GET", "HEAD"],
        allow_headers=["*"],
        expose_headers=["Accept-Ranges", "Content-Range", "ETag"],
    )
