"""HTTP, by RFC 9110 and by what servers really do."""

import errno
from collections.abc import Container, Mapping
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from virtualref.model.source import Stamp
from virtualref.storage import globs, urls
from virtualref.storage.pages import NoListingError, page_entries
from virtualref.storage.ranged import UNSAID, RangedTransport, read_span
from virtualref.storage.remote import Entries, wrong_options
from virtualref.storage.retries import FinalError, attempt_async
from virtualref.storage.stamps import stamp_of
from virtualref.storage.transport import Range

_ONLY_GET = (400, 403, 404, 405, 501)  # what servers, and signed URLs, that allow only GET answer to HEAD
_CREDENTIALS = ("auth", "cookie_jar", "cookies", "headers", "params")  # the options of aiohttp that may hold some
_PROBED_BYTES = 64 << 10  # enough to find the form on a login page
_LISTING_ADVICE = "If the server wants a login, pass it in storage_options. Otherwise name each file"


class Probe(NamedTuple):
    """The start of a reply."""

    status: int
    body: bytes
    led_to: str  # the URL that redirects ended at, or "" if there were none


class HttpTransport(RangedTransport):
    def resolve(self, url: str) -> tuple[Any, str]:
        return self.filesystem(), url

    def stamp(self, url: str) -> Stamp:
        return self.run(url, partial(attempt_async, self._stamp))

    async def _stamp(self, fs: Any, path: str) -> Stamp:
        """From the cheapest request that gives all of it."""
        async with await _request(fs, "HEAD", path, {}) as response:
            if response.status not in _ONLY_GET and (stamp := _stamp_of_whole(response)) and stamp.token:
                return stamp
        async with await _request(fs, "GET", path, {"Range": "bytes=0-0"}, auto_decompress=False) as response:
            if _is_part(response):
                if (stamp := (await _part(response, (0, 1)))[1]).size != UNSAID:
                    return stamp
            elif response.status != 416 and (stamp := _stamp_of_whole(response)):  # 416: it is empty
                return stamp
        async with await _request(fs, "GET", path, {}) as response:
            return _stamp_of_whole(response) or stamp_of(len(await response.read()), response.headers)

    async def get(self, fs: Any, path: str, span: Range | None) -> tuple[bytes, Stamp]:
        if span:
            wanted = {"Range": f"bytes={span[0]}-{span[1] - 1}"}
            async with await _request(fs, "GET", path, wanted, auto_decompress=False) as response:
                if _is_part(response) or _stamp_of_whole(response):
                    return await _part(response, span)
        async with await _request(fs, "GET", path, {"Cache-Control": "no-cache"}) as response:
            _check_status(response)
            data = await response.read()
            return data[slice(*span)] if span else data, stamp_of(len(data), response.headers)

    def entries(self, url: str, *, prefix: str = "", flat: bool = False) -> Entries:
        """fsspec's own search for links misses some, and takes whatever has none for an empty folder."""
        with globs.listing(url):
            return self.run(urls.join(url, ""), partial(attempt_async, _entries))

    @property
    def has_credentials(self) -> bool:
        """Whether the options have anything that could let a client in."""
        options = {**self.options.get("client_kwargs", {}), **self.options}
        return any(name in options for name in _CREDENTIALS)

    def probe(self, url: str, *, anonymous: bool, without: Container[str]) -> Probe:
        """Ask for the start of `url` as a new client would. A failure of the server itself is an OSError.

        The `params` of the options that are named in `without` are not sent, and if `anonymous`, no credentials are.
        """
        return self.run(url, partial(attempt_async, _probe), anonymous, without)


async def _entries(fs: Any, url: str) -> Entries:
    async with await _request(fs, "GET", url, {"Cache-Control": "no-cache"}) as response:
        _check_status(response)
        if response.status != 200 or "html" not in response.headers.get("Content-Type", "html"):
            answer = f"{response.content_type} and the status {response.status}"
            raise FinalError(f"the server answers with {answer}, not a page of links. Name each file")
        if "next" in response.links:
            raise FinalError("its listing goes on over several pages. Name each file")
        asked = str(response.history[0].url) if response.history else None
        try:
            return page_entries(await response.text(errors="replace"), str(response.url), asked)
        except NoListingError as error:
            raise FinalError(f"{error}. {_LISTING_ADVICE}") from None


async def _probe(fs: Any, url: str, anonymous: bool, without: Container[str]) -> Probe:
    """Use a session of its own, since the usual one may hold a cookie that a secret has earned."""
    left_out = _CREDENTIALS if anonymous else ()
    client = {name: value for name, value in fs.client_kwargs.items() if name not in left_out}
    if "connector" in client:
        client["connector_owner"] = False
    options = {name: value for name, value in fs.kwargs.items() if name not in left_out}
    options["params"] = [(name, value) for name, value in _pairs(options.get("params")) if name not in without]
    options["raise_for_status"] = False
    headers = {"Range": f"bytes=0-{_PROBED_BYTES - 1}", "Cache-Control": "no-cache"}
    async with (
        await fs.get_client(loop=fs.loop, **client) as session,
        await _send(session, "GET", fs.encode_url(url), headers, options) as response,
    ):
        if response.status >= 500 or response.status in (407, 408, 429):
            response.raise_for_status()
        body = b""
        while len(body) < _PROBED_BYTES and (part := await response.content.read(_PROBED_BYTES - len(body))):
            body += part
        if 300 <= response.status < 400:  # the options say not to follow it
            return Probe(response.status, body, response.headers.get("Location", ""))
        return Probe(response.status, body, str(response.url) if response.history else "")


def _pairs(params: Any) -> list[tuple[str, Any]]:
    """Return the names and values of `params`, in any form that aiohttp takes."""
    if isinstance(params, str):
        return parse_qsl(params, keep_blank_values=True)
    return list(params.items() if isinstance(params, Mapping) else params or ())


async def _request(fs: Any, method: str, path: str, headers: Mapping[str, str], **more: Any) -> Any:
    try:
        session = await fs.set_session()
    except TypeError as error:
        raise wrong_options("http", error) from error
    return await _send(session, method, fs.encode_url(path), headers, {**fs.kwargs, **more})


async def _send(session: Any, method: str, url: Any, headers: Mapping[str, str], options: Mapping[str, Any]) -> Any:
    all_headers = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
    try:
        return await session.request(method, url, **{"allow_redirects": True, **options, "headers": all_headers})
    except TypeError as error:
        raise wrong_options("http", error) from error


def _check_status(response: Any) -> None:
    if response.status in (404, 410):
        raise FileNotFoundError(errno.ENOENT, "it does not exist")
    response.raise_for_status()


def _is_part(response: Any) -> bool:
    """Some servers send a range under the status 200."""
    return bool(response.status == 206 or (response.status == 200 and "Content-Range" in response.headers))


def _encoding(response: Any) -> str:
    return str(response.headers.get("Content-Encoding", "")).lower().replace("identity", "")


def _stamp_of_whole(response: Any) -> Stamp | None:
    """None unless the headers give the file's size. Some servers answer HEAD with a length of 0, whatever it is."""
    _check_status(response)
    return (
        stamp_of(response.content_length, response.headers)
        if response.content_length and not _encoding(response)
        else None
    )


async def _part(response: Any, span: Range) -> tuple[bytes, Stamp]:
    if encoding := _encoding(response):
        raise FinalError(
            f"the server sends it with Content-Encoding: {encoding}, though asked not to, so its byte ranges are not "
            "the file's. Have it served without that encoding, or use a copy"
        )
    content_range = response.headers.get("Content-Range", "?") if _is_part(response) else None
    data, size = await read_span(response.content, span, content_range, response.content_length)
    return data, stamp_of(size, response.headers)
