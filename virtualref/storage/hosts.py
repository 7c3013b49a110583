"""Filesystems that log in to the host which the URL names, such as SFTP. A connection serves one thread at a time."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fsspec
from fsspec.utils import tokenize

from virtualref.storage import urls
from virtualref.storage.remote import RemoteTransport, setting_up

MAX_CONNECTIONS = 4  # to one host, from one process: servers turn away clients that open many
_POOLS: dict[str, tuple[threading.Semaphore, list[Any]]] = {}
os.register_at_fork(after_in_child=_POOLS.clear)


class HostTransport(RemoteTransport):
    @contextmanager
    def connected(self, url: str) -> Iterator[tuple[Any, str]]:
        """The path is taken as it stands, since fsspec would cut a name at a question mark."""
        origin = urls.origin(url)
        slots, idle = _POOLS.setdefault(tokenize(origin, self.options), (threading.Semaphore(MAX_CONNECTIONS), []))
        options = {self.protocol: self.options | {"skip_instance_cache": True}}  # flat, it would lose `encoding`
        with slots:
            try:
                fs = idle.pop()
            except IndexError:
                with setting_up(self.protocol):
                    fs = fsspec.core.url_to_fs(origin, **options)[0]
            try:
                yield fs, url.removeprefix(origin).rstrip("/") or "/"
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                idle.append(fs)
                raise
            except BaseException:
                idle.clear()  # the server may have hung up on all of them
                raise
            idle.append(fs)
