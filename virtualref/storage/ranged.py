"""HTTP and S3, asked directly through fsspec's clients. Their private parts are used only here.

fsspec returns only a response's body. The headers say which bytes came, since a server may ignore Range, and
carry the stamp, which saves a second request for each read.
"""

import asyncio
import errno
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import fsspec
from fsspec.asyn import sync

from virtualref.model.source import Stamp
from virtualref.storage import urls
from virtualref.storage.remote import RemoteTransport, http_status, stamp_of
from virtualref.storage.transport import Buffer, Range

_CONCURRENT_RANGES = 8  # of one call; the engine makes several calls at once
_S3_CONNECTIONS = 64


class _RangedTransport(RemoteTransport):
    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._filesystems: dict[int, Any] = {}  # by process: a session does not survive a fork

    def resolve(self, url: str) -> tuple[Any, str]:
        """One filesystem serves all threads, so that they share its connections."""
        fs = self._filesystems.get(os.getpid())
        if fs is None:
            fs = self._filesystems[os.getpid()] = fsspec.core.url_to_fs(f"{urls.protocol(url)}://", **self.options)[0]
        return fs, fs._strip_protocol(url)

    async def get(self, fs: Any, path: str, span: Range | None) -> tuple[bytes, Stamp]:
        raise NotImplementedError

    def read(self, url: str) -> bytes:
        fs, path = self.locate(url)
        return self.attempt(lambda: sync(fs.loop, self.get, fs, path, None))[0]

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        fs, path = self.locate(url)
        buffers, stamp = self.attempt(lambda: sync(fs.loop, self._get_all, fs, path, ranges))
        return buffers, stamp if stamp and stamp.token else self.stamp(url)

    async def _get_all(self, fs: Any, path: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp | None]:
        slots = asyncio.Semaphore(_CONCURRENT_RANGES)

        async def get(span: Range) -> tuple[bytes, Stamp | None]:
            try:
                async with slots:
                    return await self.get(fs, path, span) if span[0] < span[1] else (b"", None)
            except Exception as error:
                if http_status(error) != 416:
                    raise
                return b"", None  # it starts past the end

        replies = await asyncio.gather(*map(get, ranges))
        stamps = {stamp for _, stamp in replies if stamp}
        if len(stamps) > 1:
            raise OSError("it changed while it was being read")
        return [data for data, _ in replies], next(iter(stamps), None)


def _place(span: Range, content_range: str | None, length: int | None) -> tuple[int, int]:
    """How many bytes of the body lie before `span`, and the size of the whole object."""
    if content_range is None and length is not None:
        return span[0], length
    if match := re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", content_range or ""):
        first, last, size = map(int, match.groups())
        if first <= span[0] and length in (None, last + 1 - first):
            return span[0] - first, size
    raise OSError(
        f"the server answered a request for bytes from {span[0]} with {length} bytes as the range {content_range!r}"
    )


async def _read_span(stream: Any, span: Range, skip: int, size: int) -> bytes:
    """The bytes of `span` from a body that may start before it and go on after it."""
    wanted = max(min(span[1], size) - span[0], 0)
    parts, left = [], skip + wanted if wanted else 0
    while left:
        part = await stream.read(min(left - wanted, 1 << 20) if left > wanted else left)
        if not part:
            raise OSError("the response was cut short")
        if left <= wanted:
            parts.append(part)
        left -= len(part)
    return b"".join(parts)


class HttpTransport(_RangedTransport):
    def stamp(self, url: str) -> Stamp:
        fs, path = self.locate(url)
        return self.attempt(lambda: sync(fs.loop, self._head, fs, path))

    async def _head(self, fs: Any, path: str) -> Stamp:
        async with await self._request(fs, "HEAD", path, {}) as response:
            if response.status not in (403, 405, 501):  # some servers, and signed URLs, allow only GET
                _check_status(response)
                if response.content_length is not None:
                    return stamp_of(response.content_length, response.headers)
        return (await self.get(fs, path, (0, 1)))[1]

    async def get(self, fs: Any, path: str, span: Range | None) -> tuple[bytes, Stamp]:
        headers = {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {"Cache-Control": "no-cache"}
        async with await self._request(fs, "GET", path, headers) as response:
            _check_status(response)
            if span is None or (response.status == 200 and response.content_length is None):
                data = await response.read()
                return data[slice(*span)] if span else data, stamp_of(len(data), response.headers)
            content_range = response.headers.get("Content-Range", "?") if response.status == 206 else None
            skip, size = _place(span, content_range, response.content_length)
            return await _read_span(response.content, span, skip, size), stamp_of(size, response.headers)

    async def _request(self, fs: Any, method: str, path: str, headers: Mapping[str, str]) -> Any:
        options = {"allow_redirects": True, **fs.kwargs}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
        return await (await fs.set_session()).request(method, fs.encode_url(path), **options)


def _check_status(response: Any) -> None:
    if response.status in (404, 410):
        raise FileNotFoundError(errno.ENOENT, "it does not exist")
    response.raise_for_status()


class S3Transport(_RangedTransport):
    def __init__(self, options: Mapping[str, Any]) -> None:
        config = {"max_pool_connections": _S3_CONNECTIONS, **options.get("config_kwargs", {})}
        super().__init__({**options, "config_kwargs": config, "use_listings_cache": False})

    def is_transient(self, error: BaseException) -> bool:
        """botocore has already retried what it could: all but a body that broke off."""
        from_botocore = type(error).__module__.startswith("botocore") and "Stream" not in type(error).__name__
        return http_status(error) is None and not from_botocore and super().is_transient(error)

    async def get(self, fs: Any, path: str, span: Range | None) -> tuple[bytes, Stamp]:
        bucket, key, version = fs.split_path(path)
        request = {"Bucket": bucket, "Key": key, **fs.req_kw, **({"VersionId": version} if version else {})}
        if span:
            request["Range"] = f"bytes={span[0]}-{span[1] - 1}"
        response = await fs._call_s3("get_object", **request)
        try:
            span = span or (0, response["ContentLength"])
            skip, size = _place(span, response.get("ContentRange"), response.get("ContentLength"))
            return await _read_span(response["Body"], span, skip, size), stamp_of(size, response)
        finally:
            response["Body"].close()
