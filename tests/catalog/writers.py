"""What the tests run in other processes."""

import itertools
import os
import resource
import signal
import sys

import virtualref as vr
from tests.support.catalogs import releases


def append(url, sources, options, barrier, results):
    """Reports what was added, or the error."""
    try:
        catalog = vr.Catalog(url, catalog_options=options)
        vr.combine(sources)  # so that no writer is held up by imports
        barrier.wait(120)
        results.put(catalog.append(sources, dim="release").added)
    except BaseException as error:
        results.put(repr(error))
        raise


def watch(url, options, allow, stop, results):
    """Reports the releases of each version that it saw, or the error."""
    seen = []
    try:
        while True:
            last = stop.wait(0.02)
            try:
                seen.append(releases(vr.Catalog(url, catalog_options=options).load(allow=allow)))
            except vr.CatalogError as error:
                if seen or "there is no catalog" not in str(error):
                    raise
            if last:
                return results.put(seen)
    except BaseException as error:
        results.put(repr(error))
        raise


def killed_at(step, url, method, arguments):
    """Call a method of a catalog, and die just before the system call number `step` that may change a file."""
    steps = itertools.count()

    def hook(event, details):
        changes = event in ("os.mkdir", "os.link", "os.rename", "os.remove", "open")
        is_read = event == "open" and details[1] == "r"
        if changes and not is_read and str(details[0]).startswith(url) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def fsync(descriptor, original=os.fsync):
        hook("os.link", [url])
        original(descriptor)

    sys.addaudithook(hook)
    os.fsync = fsync
    getattr(vr.Catalog(url), method)(**arguments)


def append_with_room_for(size, url, sources, results):
    """The system cuts short every write past `size` bytes of a file, as it does on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    try:
        results.put(vr.Catalog(url).append(sources))
    except Exception as error:
        results.put(error)
