"""Real servers on loopback."""

import email.utils
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def s3_options(port):
    """With an endpoint and keys of its own, no client looks for credentials elsewhere."""
    client = {"region_name": "us-east-1"}
    return {
        "endpoint_url": f"http://127.0.0.1:{port}",
        "key": "test-key",
        "secret": "test-secret",
        "client_kwargs": client,
    }


@contextmanager
def process_serving(command, port, timeout=90):
    """Run a server until the block ends."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + timeout
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start")
            time.sleep(0.1)
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def moto_server():
    """Gives the storage options of an S3 server."""
    port = free_port()
    with process_serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port):
        yield s3_options(port)


class FileServer(ThreadingHTTPServer):
    """Serves a folder over HTTP, and records each request as (method, path, bytes sent).

    `latency` is seconds added to each request. `fault` may map a request's method and path to an error status.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, folder, *, latency=0.0, honour_ranges=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.latency, self.honour_ranges = Path(folder), latency, honour_ranges
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.fault = lambda method, path: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client may hang up once it has the bytes that it wanted."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, name = self.server, unquote(self.path.split("?")[0]).lstrip("/")
        time.sleep(server.latency)
        status = server.fault(self.command, name) or (None if (server.folder / name).is_file() else 404)
        status, headers, body = (status, {}, b"") if status else self._content(server.folder / name)
        server.requests.append((self.command, name, len(body) if self.command == "GET" else 0))
        self.send_response(status)
        for header in {"Content-Length": len(body), **headers}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _content(self, path):
        status = path.stat()
        size = status.st_size
        headers = {
            "ETag": f'"{status.st_mtime_ns:x}"',
            "Last-Modified": email.utils.formatdate(status.st_mtime, usegmt=True),
        }
        match = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")) if self.server.honour_ranges else None
        if self.command == "HEAD":
            return 200, {**headers, "Content-Length": size}, b""
        if match is None:
            return 200, headers, path.read_bytes()
        start = int(match[1]) if match[1] else max(size - int(match[2]), 0)
        stop = min(int(match[2]) + 1, size) if match[1] and match[2] else size
        if start >= size:
            return 416, {"Content-Range": f"bytes */{size}"}, b""
        with path.open("rb") as file:
            file.seek(start)
            return 206, {**headers, "Content-Range": f"bytes {start}-{stop - 1}/{size}"}, file.read(stop - start)

    def log_message(self, *arguments):
        pass
