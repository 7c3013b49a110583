"""The transport for Azure Blob Storage and ADLS Gen2.

Folders are listed through the SDK's client inside adlfs's filesystem. adlfs takes a folder for a file if an empty blob
marks it, and then lists none of its contents.
"""

import errno
from typing import Any

from fsspec.asyn import sync

from virtualref.storage.remote import RemoteTransport
from virtualref.storage.retries import http_status
from virtualref.storage.transport import Entries

_FOLDER_FLAGS = {"hdi_isfolder", "is_directory"}  # how ADLS Gen2 and adlfs mark a folder in a blob's metadata


class AzureTransport(RemoteTransport):
    """The `Transport` for Azure. It differs from the general transport only in how it lists folders."""

    def list_path(self, fs: Any, path: str, prefix: str, descend: bool) -> Entries:
        """Ask Azure once for the entries of a folder. `prefix` and `descend` are as for `list_folder`."""
        container, _, folder = path.strip("/").partition("/")
        if not container:
            return super().list_path(fs, path, prefix="", descend=False)
        blob_prefix = f"{folder}/".lstrip("/") + prefix
        try:
            blobs = sync(fs.loop, _list_blobs, fs, container, blob_prefix, descend)
        except Exception as error:
            if http_status(error) == 404:
                raise FileNotFoundError(errno.ENOENT, "it does not exist") from error
            raise
        listing = (_describe_blob(container, blob) for blob in blobs)
        if descend:
            listing = (details for details in listing if details["type"] == "file")
        return self.parse_listing(fs, path, listing)


async def _list_blobs(fs: Any, container: str, prefix: str, descend: bool) -> list[Any]:
    """Return the blobs whose names have a prefix. Without `descend`, each subfolder is returned as one entry."""
    async with fs.service_client.get_container_client(container) as client:
        list_method = client.list_blobs if descend else client.walk_blobs
        return [blob async for blob in list_method(name_starts_with=prefix, include=["metadata"])]


def _describe_blob(container: str, blob: Any) -> dict[str, Any]:
    """Return the details of a blob as an fsspec listing has them. A common prefix, which has no size, is a folder."""
    metadata = blob.get("metadata") or {}
    flags = {name.lower() for name, value in metadata.items() if value == "true"}
    is_folder = blob.get("size") is None or bool(flags & _FOLDER_FLAGS)
    return {
        "name": f"{container}/{blob.name}",
        "type": "directory" if is_folder else "file",
        "size": blob.get("size"),
        "etag": blob.get("etag"),
        "last_modified": blob.get("last_modified"),
    }
