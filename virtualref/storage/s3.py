"""S3. The private parts of s3fs are used only here."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fsspec.asyn import sync

from virtualref.model.source import Stamp
from virtualref.storage import urls
from virtualref.storage.ranged import RangedTransport, read_span
from virtualref.storage.remote import Entries
from virtualref.storage.stamps import stamp_of
from virtualref.storage.transport import Range

_CONNECTIONS = 64


class Server(NamedTuple):
    """Where the options lead, for another client of the same bucket."""

    endpoint_url: str | None  # None for Amazon's own
    region: str | None  # None where the options name none
    anonymous: bool
    requester_pays: bool


class S3Transport(RangedTransport):
    def __init__(self, protocol: str, options: Mapping[str, Any]) -> None:
        super().__init__(protocol, options)
        self.options["config_kwargs"] = {"max_pool_connections": _CONNECTIONS, **self.options.get("config_kwargs", {})}

    def resolve(self, url: str) -> tuple[Any, str]:
        """Unless it is version aware, s3fs cuts a version off the URL and reads the latest."""
        fs = self.filesystem(version_aware=True) if urls.names_version(url) else self.filesystem()
        return fs, fs._strip_protocol(url)

    async def get(self, fs: Any, path: str, span: Range | None) -> tuple[bytes, Stamp]:
        bucket, key, version = fs.split_path(path)
        request = {"Bucket": bucket, "Key": key, **fs.req_kw, **({"VersionId": version} if version else {})}
        if span:
            request["Range"] = f"bytes={span[0]}-{span[1] - 1}"
        response = await fs._call_s3("get_object", **request)
        try:
            span = span or (0, response["ContentLength"])
            body = response["Body"]
            content_range = response.get("ContentRange")
            data, size = await read_span(body, span, content_range, response.get("ContentLength"))
            return data, stamp_of(size, response)
        finally:
            response["Body"].close()

    def listed(self, fs: Any, path: str, prefix: str, flat: bool) -> Entries:
        if flat or not prefix:
            return super().listed(fs, path, prefix, flat)
        return self.keyed(fs, path, sync(fs.loop, fs._lsdir, path.rstrip("/"), prefix=prefix))

    def server(self) -> Server:
        return self.call("s3://", lambda fs, _: _server(fs))

    def credentials(self) -> Any:
        """Those that s3fs signs with, wherever it has them from, as botocore's ReadOnlyCredentials; or None."""

        async def frozen(fs: Any, path: str) -> Any:
            found = (await fs.set_session())._request_signer._credentials
            return await found.get_frozen_credentials() if found and not fs.anon else None

        return self.run("s3://", frozen)


def _server(fs: Any) -> Server:
    """A profile may hold the endpoint and the region, so the client is asked."""
    endpoint = fs.endpoint_url or fs.client_kwargs.get("endpoint_url")
    region = fs.client_kwargs.get("region_name")
    region = region or fs.config_kwargs.get("region_name")
    if fs.kwargs.get("profile"):
        client = fs.s3.meta
        endpoint = endpoint if client.endpoint_url.endswith(".amazonaws.com") else client.endpoint_url
        region = region or fs.session.get_config_variable("region")
    return Server(endpoint, region, bool(fs.anon), bool(fs.req_kw.get("RequestPayer")))
