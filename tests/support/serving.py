"""Our own server, in a thread or as the command, and plain requests to it."""

import http.client
import json
import re
import subprocess
import sys
import threading
import time
import warnings
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import uvicorn
import xarray as xr

import virtualref as vr
from virtualref.server.process import listen


@contextmanager
def running(application):
    """Gives its URL."""
    server = uvicorn.Server(uvicorn.Config(application, log_config=None, access_log=False, lifespan="off"))
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


@contextmanager
def serving(catalog, **options):
    """Gives the URL of the catalog's page, without its last slash."""
    with running(vr.server.app({"data": catalog}, **options)) as url:
        yield f"{url}/data"


@contextmanager
def command(*arguments):
    """Gives the process, and the first URL that it prints."""
    line = [sys.executable, "-m", "virtualref", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, next(found[1] for text in process.stdout if (found := re.search(r"(http\S+)/$", text)))
        finally:
            process.terminate()


def get(url, method="GET", **headers):
    """The response, with its `body`. The URL goes as it is, and an underscore in a header's name is a hyphen."""
    host = urlsplit(url).netloc
    with closing(http.client.HTTPConnection(host, timeout=60)) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, url.removeprefix(f"http://{host}"), headers=named)
        response = connection.getresponse()
        response.body = response.read()
        return response


def latest(url, version=None):
    """latest.json, once it has that version."""
    deadline = time.monotonic() + 30
    while (found := json.loads(get(f"{url}/latest.json").body))["version"] != version and version:
        assert time.monotonic() < deadline, found
        time.sleep(0.05)
    return found


def address(url, version=1):
    """The URL of a version's data, without its ending."""
    return json.loads(get(f"{url}/{version}.json").body)["zarr"].removesuffix(".zarr")


def by_zarr(url, group="", **keywords):
    with warnings.catch_warnings(action="ignore"):
        return xr.load_dataset(url, engine="zarr", group=group or None, **keywords)


def by_opendap(url, group="", **keywords):
    """Through the netCDF C library."""
    return xr.load_dataset(f"{url}/{group}".rstrip("/"), engine="netcdf4", **keywords)
