"""Azure Blob Storage and ADLS Gen2, listed through the SDK's client inside adlfs's filesystem.

adlfs takes a folder for a file if an empty blob marks it, and then lists nothing of what is in it.
"""

import errno
from typing import Any

from fsspec.asyn import sync

from virtualref.storage.remote import Entries, RemoteTransport
from virtualref.storage.retries import http_status


class AzureTransport(RemoteTransport):
    def listed(self, fs: Any, path: str, prefix: str, flat: bool) -> Entries:
        container, _, folder = path.strip("/").partition("/")
        if not container:
            return super().listed(fs, path, "", False)
        try:
            blobs = sync(fs.loop, _blobs, fs, container, f"{folder}/".lstrip("/") + prefix, flat)
        except Exception as error:
            if http_status(error) == 404:
                raise FileNotFoundError(errno.ENOENT, "it does not exist") from error
            raise
        found = (_details(container, blob) for blob in blobs)
        return self.keyed(fs, path, (details for details in found if details["type"] == "file" or not flat))


async def _blobs(fs: Any, container: str, prefix: str, flat: bool) -> list[Any]:
    async with fs.service_client.get_container_client(container) as client:
        listing = client.list_blobs if flat else client.walk_blobs
        return [blob async for blob in listing(name_starts_with=prefix, include=["metadata"])]


def _details(container: str, blob: Any) -> dict[str, Any]:
    """In fsspec's terms. A common prefix has no size; ADLS Gen2 and adlfs mark their folders in the metadata."""
    marks = {name.lower() for name, value in (blob.get("metadata") or {}).items() if value == "true"}
    is_folder = blob.get("size") is None or marks & {"hdi_isfolder", "is_directory"}
    details = {name: blob.get(name) for name in ("size", "etag", "last_modified")}
    return {**details, "name": f"{container}/{blob.name}", "type": "directory" if is_folder else "file"}
