"""The transport for filesystems that log in to the host which a URL names, such as SFTP."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fsspec
from fsspec.utils import tokenize

from virtualref.storage import urls
from virtualref.storage.remote import RemoteTransport, explaining_setup_errors

MAX_CONNECTIONS = 4  # to one host, from one process: servers turn away clients that open many
# For each host and set of options: a semaphore that limits the connections, and the filesystems that are idle.
_POOLS: dict[str, tuple[threading.Semaphore, list[Any]]] = {}
os.register_at_fork(after_in_child=_POOLS.clear)


class HostTransport(RemoteTransport):
    """A transport that keeps a pool of connections to each host. A connection serves one thread at a time."""

    @contextmanager
    def connected(self, url: str) -> Iterator[tuple[Any, str]]:
        """Lend a filesystem from the pool for the URL's host, and yield it with the URL's path.

        The path is not parsed by fsspec, which would cut a name at a question mark.
        """
        origin = urls.origin(url)
        path = url.removeprefix(origin).rstrip("/") or "/"
        empty_pool: tuple[threading.Semaphore, list[Any]] = (threading.Semaphore(MAX_CONNECTIONS), [])
        slots, idle = _POOLS.setdefault(tokenize(origin, self.options), empty_pool)
        with slots:
            try:
                fs = idle.pop()
            except IndexError:
                fs = self._log_in(origin)
            try:
                yield fs, path
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                idle.append(fs)
                raise
            except BaseException:
                idle.clear()  # the server may have closed all the connections
                raise
            idle.append(fs)

    def _log_in(self, origin: str) -> Any:
        """Return a new filesystem that has its own connection to a host."""
        # The options are nested under the protocol, because fsspec would lose a flat `encoding`.
        options = {self.protocol: self.options | {"skip_instance_cache": True}}
        with explaining_setup_errors(self.protocol):
            fs, _ = fsspec.core.url_to_fs(origin, **options)
        return fs
